"""What the compiler is given. Nothing here runs on a device."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest

import ippo_lstm
import ppo_cards
from benchmarks import h100
from hanabi_xp.evaluation import play as xp_play
from hanabi_xp.training import greedy, parse_flags
from hanabi_xp.training.identity import describe
from tests.helpers import LEARNERS, ROOT, load


def for_cuda(traced):
    text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert not re.search("callback|infeed|outfeed|stablehlo.send|stablehlo.recv", text)
    return text


def lower_update(trainer, args):
    env = trainer.make_env(args)
    state = jax.eval_shape(partial(trainer.init_state, env, args))
    return env, state, for_cuda(trainer.update.trace(env, args, state))


@pytest.mark.parametrize(("name", "players"), [*((name, 2) for name in LEARNERS), ("central", 4), ("lstm", 5)])
def test_paper_size_training_and_evaluation_lower_for_cuda_with_no_host_callback(name, players):
    trainer, args = load(name, ["--num-players", str(players), "--games-per-pass", "256"])
    env, state, text = lower_update(trainer, args)
    size = {2: 658, 4: 1041, 5: 1280}[players]
    assert f"tensor<128x1024x{players}x{size}xf32>" in text and "tf.aliasing_output" in text  # donated

    deal = xp_play.shuffle.trace(env, np.uint32(0), np.arange(5000), np.ones(5000, bool), name != "ff")
    table = deal.out_info[0]
    initial_carry, apply = trainer.make_policy(env, describe(args).args)
    inputs = state.params, jax.eval_shape(partial(initial_carry, 5000)), table.obs[0], table.legal[0]
    act = jax.jit(apply).trace(*inputs)
    choose = greedy.choose.trace(act.out_info[1], table.legal[0], table.alive, np.zeros(5000, np.float32), False)
    for traced in (deal, act, choose, xp_play.advance.trace(env, table, choose.out_info[0])):
        assert "5000x" in for_cuda(traced)


def test_the_card_trainer_lowers_for_cuda_with_no_host_callback():
    _, _, text = lower_update(ppo_cards, parse_flags(ppo_cards.Args, []))
    assert "tensor<16x128x2x5x51xf32>" in text and "tf.aliasing_output" in text


def test_off_the_cpu_the_same_games_are_dealt_with_no_loop_that_waits_for_the_host(learner_of, monkeypatch):
    ff = learner_of("ff")
    key = jax.random.PRNGKey(1)
    state = ff.trainer.new_games(ff.env, jax.random.PRNGKey(0), 40).state
    dealt = {}
    for backend in ("cpu", "gpu"):
        monkeypatch.setattr(jax, "default_backend", lambda backend=backend: backend)
        redeal = jax.jit(partial(ff.trainer.redeal, ff.env))
        assert ("while[" in str(redeal.trace(key, state).jaxpr)) == (backend == "cpu")
        ended = [np.random.default_rng(0).random(40) < share for share in (0, 0.3, 1)]
        dealt[backend] = jax.device_get(jax.tree.leaves([redeal(key, state.replace(terminal=x)) for x in ended]))
    np.testing.assert_equal(dealt["cpu"], dealt["gpu"])


@pytest.mark.slow
@pytest.mark.parametrize("players", ["2", "5"])
@pytest.mark.parametrize(
    ("learner", "dtype"),
    [*((name, dtype) for name in ("ff", "lstm", "central") for dtype in ("float32", "bfloat16")), ("cards", None)],
)
def test_every_trainer_compiles_for_an_h100(learner, dtype, players):
    """The paper's own size takes minutes, so the other cases have shorter rollouts."""
    is_papers = (players, dtype) == ("2", "float32")
    flags = ["--num-players", players, *["--dtype", dtype] * bool(dtype), *["--num-steps", "4"] * (not is_papers)]
    code = f"from benchmarks import h100; h100.card(); program = h100.compile_update({learner!r}, {flags!r})"
    code += "; print(h100.count_kernels(program.as_text()))"
    env = os.environ | dict(PYTHONPATH=str(ROOT / ".venv" / "cuda"))
    assert 1000 < json.loads(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=env)) <= 45_000


def test_kernels_are_counted_through_loops():
    def program(length, x):
        return jax.lax.scan(lambda x, _: (jax.numpy.sort(x)[::-1] + 1, None), x, length=length)[0]

    counts = []
    for length in (10, 20, 30):
        counts.append(h100.count_kernels(jax.jit(partial(program, length)).lower(np.ones(999)).compile().as_text()))
    assert counts[2] - counts[1] == counts[1] - counts[0] >= 20


def test_no_seed_or_coefficient_is_baked_into_the_update():
    other = "--seed 7 --ent-coef 0.1 --gae-lambda 0.5 --gamma 0.9 --learning-rate 1e-3 --total-timesteps 1e9"
    other += " --clip-coef 0.1 --vf-coef 1 --max-grad-norm 2"
    assert lower_update(*load("ff"))[2] == lower_update(*load("ff", other.split()))[2]


def test_a_run_in_another_folder_does_not_trace_its_update_again(learner_of):
    it = learner_of("ff")
    state = jax.eval_shape(partial(it.trainer.init_state, it.env, it.args))
    elsewhere = replace(it.args, run_dir="there", exp_name="a", save_minutes=1, num_snapshots=2, wandb_entity="b")
    first, moved, wider = (
        it.trainer.update.trace(it.env, x, state) for x in (it.args, elsewhere, replace(it.args, muon=1))
    )
    assert first.jaxpr is moved.jaxpr is not wider.jaxpr


def test_initialisation_has_no_batched_qr_which_can_deadlock_a_cpu():
    trainer, args = load("lstm")
    text = jax.jit(partial(trainer.init_state, trainer.make_env(args), args)).lower().as_text()
    shapes = re.findall(r"geqrf.*: \(tensor<([\dx]+)xf32>", text)
    assert "512x512" in shapes and all(shape.count("x") == 1 for shape in shapes)


@pytest.mark.parametrize("trainer", [ippo_lstm, ppo_cards])
def test_a_gpus_update_has_no_scatter_that_its_deterministic_mode_would_run_serially(trainer, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    args = parse_flags(trainer.Args, ["--num-envs", "12", "--hidden-size", "8"])
    env = trainer.make_env(args)
    state = jax.eval_shape(partial(trainer.init_state, env, args))
    program = str(trainer.update.trace(env, args, state).jaxpr)
    moves = rf"f32\[[\d,]+,{env.num_moves}\] = scatter-add"
    assert f",{env.num_moves}]" in program and not re.search(moves, program)
