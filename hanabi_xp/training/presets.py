"""The defaults that each --preset replaces. A trainer skips the flags that it does not have."""

from typing import Any

MINI_GAME: dict[str, Any] = dict(
    num_colors=3,
    cards_per_rank=(3, 2, 1),
    hand_size=3,
    max_info_tokens=4,
    max_life_tokens=2,
)
MINI: dict[str, Any] = dict(
    MINI_GAME,
    hidden_size=64,
    num_envs=256,
    num_steps=32,
    update_epochs=2,
    learning_rate=3e-3,
    total_timesteps=5e6,
)
LAPTOP: dict[str, Any] = dict(
    hidden_size=128,
    num_envs=128,
    num_steps=16,
    update_epochs=1,
    num_minibatches=2,
    total_timesteps=3e6,
    learning_rate=3e-3,
    gamma=0.99,
    gae_lambda=0.6,
    ent_coef=0.25,
    card_features=True,
    mover_only=True,
    bomb_warmup=2.4e6,
)
PRESETS = {"paper": {}, "laptop": LAPTOP, "mini": MINI}
