"""How xp_eval scales with policies, and its speed beside a plain evaluator: `make bench-eval`."""

import importlib
import tempfile
import time
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import tyro

import xp_eval
import xp_play
from benchmarks.common import hardware, load, new_process, peak_gigabytes, print_head, print_row, timed
from benchmarks.plain import by_seat
from examples import rule_bot
from xp_policy import Entry, Policy, make_env, read_checkpoint


def write_policies(run: Path, folder: Path, count: int) -> None:
    """Distinct copies of a trained mini policy, four seeds to a coefficient, whose games have a realistic length."""
    entry, tensors = read_checkpoint(run / "policy.safetensors")
    trainer, rng = importlib.import_module(entry.meta["script"]), np.random.default_rng(0)
    initial_carry, apply = trainer.make_policy(make_env(entry.meta["game"]), entry.meta["args"])
    obs, legal = tensors["probe"]["obs"], tensors["probe"]["legal"]
    for index in range(count):
        args = replace(trainer.Args(**entry.meta["args"]), seed=index % 4, ent_coef=(1 + index // 4) / 100)
        params = jax.tree.map(lambda x: x * np.float32(rng.normal(1, 0.01, x.shape)), tensors["params"])
        tree = {"params": params, "probe": trainer.probe(apply, params, initial_carry(obs.shape[1]), obs, legal)}
        trainer.save(folder / f"{index:02}" / "policy.safetensors", tree, entry.meta | trainer.describe(args))


def evaluate_many(folder: Path, count: int, num_games: int) -> tuple[int, float, float, float]:
    """-> (seatings, seconds in all, seconds for each seating after the first, which compiles, peak GB)"""
    ticks, progress = [], xp_eval.progress

    def ticking(seatings: Any) -> Any:
        for seats in progress(seatings):
            yield seats
            ticks.append(time.perf_counter())

    xp_eval.progress = ticking  # type: ignore[assignment]
    args = xp_eval.Args(tuple(sorted(folder.glob("[0-9]*"))[:count]), num_games, out=folder / f"out{count}")
    seconds, _ = timed(xp_eval.evaluate, args)
    return len(ticks), seconds, float(np.diff(ticks).mean()), peak_gigabytes()


def race(players: int, num_games: int) -> None:
    """Untrained networks lose in a few turns, which would flatter early stopping. So the rule bot picks the moves, and
    the paper-width network's logits are added at a weight too small to matter."""
    env = None
    for learner in ("ff", "lstm"):
        trainer, args = load(learner, ["--num-players", str(players), "--num-envs", "4"])
        env = env or trainer.make_env(args)
        race_one(env, learner, trainer, args, num_games)


def race_one(env: Any, learner: str, trainer: Any, args: Any, num_games: int) -> None:
    (initial_carry, network), (_, bot) = trainer.make_policy(env, asdict(args)), rule_bot.make_policy(env, {})
    shapes, rng = jax.eval_shape(partial(trainer.init_state, env, args)).params, np.random.default_rng(0)
    weights = jax.tree.map(lambda x: jnp.float32(rng.normal(0, 0.03, x.shape)), shapes)

    def apply(params: Any, carry: Any, obs: Any, legal: Any) -> tuple[Any, Any]:
        carry, logits = network(params, carry, obs, legal)
        return carry, bot({}, (), obs, legal)[1] + 1e-4 * logits

    class Seated(Policy):
        params = weights

    @jax.jit
    def plain(weights: Any, keys: Any) -> Any:
        def turn(loop: Any, _: None) -> tuple[Any, None]:
            obs, state, carry, alive, score = loop
            obs, legal = by_seat(env, obs), by_seat(env, jax.vmap(env.get_legal_moves)(state)) > 0
            carry, logits = network(weights, carry, obs.reshape(-1, obs.shape[-1]), legal.reshape(-1, legal.shape[-1]))
            advice = bot({}, (), obs[:, state.step[0] % env.num_agents], None)[1]  # once a turn, as in ours
            action = jnp.where(legal, advice[:, None] + 1e-4 * logits.reshape(legal.shape), -jnp.inf).argmax(-1)
            actions = dict(zip(env.agents, action.T, strict=True))
            obs, state, reward, done, _ = jax.vmap(env.step_env)(keys, state, actions)
            return (obs, state, carry, alive & ~done["__all__"], score + alive * reward["__all__"]), None

        start = initial_carry(num_games * env.num_agents), jnp.ones(num_games, bool), jnp.zeros(num_games)
        return jax.lax.scan(turn, (*jax.vmap(env.reset)(keys), *start), length=xp_play.longest_game(env))[0][4].mean()

    seats = [Seated(Entry(Path(learner)), initial_carry, jax.jit(apply), None)] * env.num_agents
    rules, keys = xp_play.Rules(num_games), jax.random.split(jax.random.PRNGKey(0), num_games)
    turns = sum(1 for _ in xp_play.turns(env, seats, rules, np.arange(num_games)))
    compiled = plain.lower(weights, keys).compile()
    laps = [(timed(xp_play.play, env, seats, rules, num_games), timed(compiled, weights, keys)) for _ in range(3)]
    ours, theirs = np.median([[seconds for seconds, _ in lap] for lap in laps], 0)
    speeds = f"{num_games / ours:,.0f}", f"{num_games / theirs:,.0f}", f"{theirs / ours:.2f}"
    scores = f"{laps[0][0][1]['mean']:.1f} and {laps[0][1][1]:.1f}"
    print_row(learner, env.num_agents, *speeds, f"{turns} of {xp_play.longest_game(env)}", scores)


def main(run: Path = Path("runs/demo/ent0.10/seed1"), scale_games: int = 100, race_games: int = 250) -> None:
    """Benchmark the evaluator.

    Args:
        run: a finished mini run; `make demo` leaves this one
        scale_games: games a seating, for 4 and for 40 policies
        race_games: games a seating, beside the plain evaluator
    """
    if not (run / "policy.safetensors").exists():
        raise SystemExit(f"error: {run} holds no policy: run `make demo` first, or give --run")
    with tempfile.TemporaryDirectory() as folder:
        with new_process() as process:
            print(process.submit(hardware).result())
            process.submit(write_policies, run, Path(folder), 40).result()
        print_head("policies", "seatings", "seconds in all", "games/s, once compiled", "peak GB")
        for count in (4, 40):
            with new_process() as process:
                seatings, seconds, each, memory = process.submit(
                    evaluate_many, Path(folder), count, scale_games
                ).result()
            print_row(count, seatings, f"{seconds:.0f}", f"{scale_games / each:,.0f}", f"{memory:.2f}")
    print_head("network", "players", "games/s", "plain, games/s", "x plain", "turns played", "scores")
    for players in (2, 5):
        race(players, race_games)


if __name__ == "__main__":
    tyro.cli(main)
