"""The second worked hack, applied to today's trainers."""

from functools import partial

import jax
import numpy as np
import pytest

import hanabi_xp
from hanabi_xp import partners
from hanabi_xp.training import parse_flags
from hanabi_xp.training.greedy import fixed_decks, greedy_return
from tests.helpers import BOT, CARDS_TINY, ROOT, TINY, TRAINERS, assert_refusal, metrics, patched, slow

# It plays its oldest card on the game's first three turns, and after them its newest.
COUNTER = """
import jax.numpy as jnp

def make_policy(env, args):
    def apply(params, turn, obs, legal):
        return turn + 1, 1.0 * (jnp.arange(env.num_moves) == 2 + (turn >= 3))
    return lambda size: jnp.zeros((size, 1)), apply
"""


def hacked(script, folder):
    return patched(script, "best_response", folder)


@pytest.mark.parametrize("script", TRAINERS)
def test_the_patch_fits_every_trainer_with_the_laptop_preset(script, tmp_path, learner_of):
    trainer = hacked(script, tmp_path)
    env = learner_of("ff").env
    args = parse_flags(trainer.Args, ["--preset", "laptop", *TINY, "--partners", str(BOT)])
    trainer.partners.load(env, args.partners)
    after, _ = trainer.update.eval_shape(env, args, jax.eval_shape(partial(trainer.init_state, env, args)))
    assert after.seating.who.shape == (8, 3)


def test_partners_play_their_own_game_and_only_the_learners_turns_teach_the_actor(tmp_path, learner_of):
    trainer = hacked("ippo_ff", tmp_path)
    env = learner_of("ff").env
    (tmp_path / "counter.py").write_text(COUNTER)
    args = parse_flags(
        trainer.Args, [*TINY, "--num-steps", "60", "--vf-coef", "0", "--partners", f"{tmp_path}/counter.py"]
    )
    state = trainer.init_state(env, args)
    batch = jax.device_get(jax.jit(partial(trainer.rollout, env))(args, state)[1])
    np.testing.assert_array_equal(batch.action[~batch.mine], 2 + (batch.turn[~batch.mine] >= 3))
    seats = []
    for game in range(8):
        for steps in np.split(np.arange(60), np.flatnonzero(batch.done[:, game]) + 1)[:-1]:
            seats.append(batch.mine[steps, game].argmax())
            np.testing.assert_array_equal(batch.mine[steps, game], batch.turn[steps, game] % 3 == seats[-1])
    assert set(seats) == {0, 1, 2}

    @jax.jit
    def gradient(batch, advantages):
        network = trainer.Network(env, args)
        return trainer.minibatch_gradient(state.params, network, (), batch, advantages, np.arange(8))[0]["actor"][
            "kernel"
        ]

    advantages = np.float32(np.random.default_rng(0).normal(size=batch.value.shape))
    mine = batch.mine[..., None]
    scrambled = batch._replace(legal=batch.legal | ~mine), np.where(mine, advantages, 9 * advantages + 1)
    np.testing.assert_allclose(gradient(*scrambled), gradient(batch, advantages), atol=1e-6)
    assert not np.allclose(gradient(batch, np.where(mine, -advantages, advantages)), gradient(batch, advantages))


@pytest.mark.parametrize(("pool", "words"), [([], "--partners"), ([ROOT / "policies/laptop"], "num_players 2 and 3")])
def test_a_bad_pool_is_refused_before_anything_is_written(run, tmp_path, pool, words):
    assert_refusal(run(hacked("ippo_ff", tmp_path), *TINY, "--run-dir", tmp_path / "run", "--partners", *pool), words)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("script", slow("ippo_lstm"))
def test_it_trains_with_a_mixed_pool_and_is_evaluated(run, trained, evaluate, tmp_path, script):
    trainer = hacked(script, tmp_path)
    folder = tmp_path / "run"
    assert run(trainer, *TINY, "--run-dir", folder, "--partners", BOT, trained("lstm"), trained("ff")) == 0
    assert metrics(folder)[-1]["charts/greedy_return"] > 1
    assert len(evaluate(folder, BOT, "--mixed", "--script", trainer.__file__)["seatings"]) == 8


@pytest.mark.slow
def test_the_card_networks_actor_learns_only_from_its_own_turns(tmp_path, learner_of):
    trainer = patched("ppo_cards", "best_response_cards", tmp_path)
    env = learner_of("ff").env
    (tmp_path / "counter.py").write_text(COUNTER)
    args = parse_flags(trainer.Args, [*CARDS_TINY, "--vf-coef", "0", "--partners", f"{tmp_path}/counter.py"])
    state = trainer.init_state(env, args)
    _, batch = jax.device_get(jax.jit(partial(trainer.rollout, env))(args, state))
    np.testing.assert_array_equal(batch.action[~batch.mine], 2 + (batch.episode["length"][~batch.mine] > 3))

    @jax.jit
    def gradient(batch, advantages):
        return trainer.gradient(state.params, args, batch, advantages)[0]["actor"]["kernel"]

    advantages = np.float32(np.random.default_rng(0).normal(size=batch.value.shape))
    expected = gradient(batch, advantages)
    any_move = batch._replace(legal=batch.legal | ~batch.mine[..., None])
    np.testing.assert_allclose(gradient(any_move, np.where(batch.mine, advantages, 9.0)), expected, atol=1e-6)
    assert not np.allclose(gradient(batch, np.where(batch.mine, -advantages, advantages)), expected)


@pytest.mark.slow
def test_a_card_agent_scores_the_same_with_itself_as_its_pool():
    path = next((ROOT / "policies/cards/demo").glob("*.safetensors"))
    policy = hanabi_xp.load_policy(path)
    inputs = policy.env, (policy.initial_carry, policy.apply), policy.params, fixed_decks(policy.env, 32)
    assert 21 < greedy_return(*inputs) == greedy_return(*inputs, partners.load(policy.env, [str(path)]))


@pytest.mark.slow
def test_the_card_network_learns_to_play_with_the_pool_of_the_first_one(run, tmp_path):
    trainer = patched("ppo_cards", "best_response_cards", tmp_path)
    flags = "--total-timesteps", 4e5, "--bomb-warmup", 3e5, "--run-dir", tmp_path / "run"
    assert run(trainer, *flags, "--partners", ROOT / "policies/cards/pool/seed5.safetensors") == 0
    assert metrics(tmp_path / "run")[-1]["charts/greedy_return"] > 12
