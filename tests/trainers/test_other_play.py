"""The worked hack, applied to today's trainers."""

import json
from functools import partial
from itertools import permutations

import jax
import numpy as np
import pytest

import xp_eval
from hanabi_xp.game import relabelling
from hanabi_xp.training import parse_flags
from tests.helpers import TINY, TRAINERS, patched, read, step_without_dealing


@pytest.mark.parametrize("script", TRAINERS)
def test_the_patch_fits_every_trainer_with_the_laptop_preset(script, tmp_path, learner_of):
    trainer = patched(script, "other_play", tmp_path)
    env = learner_of("ff").env
    args = parse_flags(trainer.Args, ["--preset", "laptop", *TINY])
    after, _ = trainer.update.eval_shape(env, args, jax.eval_shape(partial(trainer.init_state, env, args)))
    assert after.colors.shape == (8, 3)


@pytest.fixture(scope="module")
def other_play(tmp_path_factory):
    return patched("ippo_lstm", "other_play", tmp_path_factory.mktemp("hack"))


@pytest.mark.slow
def test_other_play_trains_and_meets_a_stock_run(other_play, run, trained, tmp_path):
    assert run(other_play, *TINY, "--run-dir", tmp_path / "run") == 0
    assert set(read(tmp_path / "run" / "resume.safetensors")[0]["colors"].ravel()) == {0, 1}  # both orders
    flags = "--script", other_play.__file__, "--mixed", "--num-games", 50, "--out", tmp_path
    assert run(xp_eval, tmp_path / "run", trained("lstm"), *flags) == 0
    results = json.loads((tmp_path / "results.json").read_text())
    assert [group["script"] for group in results["groups"]] == ["ippo_lstm_other_play", "ippo_lstm"]
    assert len(results["seatings"]) == 8 and all(seating["mean"] > 0 for seating in results["seatings"])


def test_other_play_gives_each_seat_its_own_colours_for_a_whole_game(other_play):
    args = parse_flags(
        other_play.Args, "--preset mini --num-players 3 --num-envs 32 --num-steps 1 --hidden-size 4".split()
    )
    env = other_play.make_env(args)
    orders = list(permutations(range(3)))
    rollout = jax.jit(partial(other_play.rollout, env))
    state = jax.device_get(other_play.init_state(env, args))
    step = jax.jit(partial(step_without_dealing, other_play, env))
    ended = 0
    redrawn = 0
    for _ in range(20):
        after, batch = jax.device_get(rollout(args, state))
        real = []
        for game, colors in enumerate(state.colors):
            maps = [relabelling(env, orders[choice]) for choice in colors]
            seen = [obs[features] for obs, (features, _) in zip(state.games.obs[game], maps, strict=True)]
            np.testing.assert_array_equal(batch.obs[0, game], seen)
            real.append(maps[batch.turn[0, game] % 3][1][batch.action[0, game]])
        assert np.array(other_play.legal_moves(env, state.games.state))[np.arange(32), real].all()
        going = ~batch.done[0]
        np.testing.assert_array_equal(after.games.obs[going], step(state.games, np.array(real))[0].obs[going])
        np.testing.assert_array_equal(after.colors[going], state.colors[going])
        ended = ended + 3 * (~going).sum()
        redrawn = redrawn + (after.colors != state.colors).sum()
        state = after
    assert redrawn > 0.7 * ended > 30 and (state.colors[:, 0] != state.colors[:, 1]).mean() > 0.6
