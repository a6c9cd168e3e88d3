"""The evaluator's speed beside a plain one, and beside a loop over OpenSpiel: `make bench-eval`."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
import tyro

from benchmarks.common import hardware, load, print_head, print_row, timed
from benchmarks.plain import by_seat
from examples import numpy_player, rule_bot
from hanabi_xp.evaluation import play
from hanabi_xp.evaluation.loader import Loader
from hanabi_xp.evaluation.policy import Entry, LoadedPolicy
from hanabi_xp.game import HanabiEnv, make_env, standard_game


def race(players: int, num_games: int) -> None:
    """Untrained networks lose in a few turns, which would flatter early stopping. So both evaluators do all their work
    on paper-width networks, and then make the moves that the rule bot made in the same games."""
    env = make_env(standard_game(players))
    initial_carry, apply = rule_bot.make_policy(env, {})
    bots = [LoadedPolicy(Entry(Path("bot")), initial_carry, jax.jit(apply), None)] * players
    moves = []
    advance = play.advance

    def recording(env: HanabiEnv, table: play.Position, action: jax.Array) -> play.Position:
        moves.append(action)
        return advance(env, table, action)

    with mock.patch.object(play, "advance", recording):
        score = play.play(env, bots, play.Rules(num_games), num_games)["mean"]
    for learner in ("ff", "lstm"):
        ours, theirs = race_one(env, learner, np.array(moves), score)
        speeds = f"{num_games / ours:,.0f}", f"{num_games / theirs:,.0f}", f"{theirs / ours:.2f}"
        print_row(learner, players, *speeds, f"{len(moves)} of {play.longest_game(env)}")


def race_one(env: HanabiEnv, learner: str, moves: np.ndarray, score: float) -> np.ndarray:
    """-> seconds of ours, and of the plain one."""
    trainer, args = load(learner, ["--num-players", str(env.num_agents)])
    count = moves.shape[1]
    initial_carry, apply = trainer.make_policy(env, asdict(args))
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(partial(trainer.init_state, env, args)).params
    weights = jax.tree.map(lambda x: jnp.float32(rng.normal(0, 0.03, x.shape)), shapes)

    class Seated(LoadedPolicy):
        params = weights

    seats = [Seated(Entry(Path(learner)), initial_carry, jax.jit(apply), None)] * env.num_agents
    advance = play.advance

    def ours() -> float:
        script = iter(moves)
        with mock.patch.object(play, "advance", lambda env, table, _: advance(env, table, next(script))):
            return play.play(env, seats, play.Rules(count), count)["mean"]

    def plain(weights: optax.Params, table: play.Position, moves: jax.Array) -> Any:
        def turn(loop: Any, move: jax.Array) -> tuple[Any, Any]:
            obs, state, carry, alive, score = loop
            legal = by_seat(env, jax.vmap(env.get_legal_moves)(state)).reshape(count * env.num_agents, -1) > 0
            carry, logits = apply(weights, carry, obs.reshape(len(legal), -1), legal)
            obs, state, reward, done, _ = jax.vmap(env.step_env)(None, state, dict.fromkeys(env.agents, move))
            loop = by_seat(env, obs), state, carry, alive & ~done["__all__"], score + alive * reward["__all__"]
            return loop, jnp.where(legal, logits, -jnp.inf).argmax(-1)

        carry = initial_carry(count * env.num_agents)
        start = jnp.stack(table.obs, 1), table.state, carry, table.alive, jnp.zeros(count)
        (*_, scores), chosen = jax.lax.scan(turn, start, moves)
        return scores.mean(), chosen

    table, _ = play.deal(env, np.uint32(0), np.arange(count), np.ones(count, bool), True)
    inputs = weights, table, np.resize(moves, (play.longest_game(env), count))
    compiled = jax.jit(plain).lower(*inputs).compile()
    play.play(env, seats, play.Rules(count), count)  # compiles ours
    laps = []
    for _ in range(3):
        our_seconds, our_score = timed(ours)
        plain_seconds, (plain_score, _) = timed(compiled, *inputs)
        np.testing.assert_allclose([our_score, plain_score], score, rtol=1e-5)
        laps.append([our_seconds, plain_seconds])
    return np.median(laps, 0)


def race_player(num_games: int) -> None:
    """examples/numpy_player.py with itself: seated by the evaluator, and in a loop over OpenSpiel."""
    import pyspiel

    env = make_env(standard_game(2))
    seats = [Loader(env).load(Entry(Path(numpy_player.__file__)))] * 2
    rng = np.random.default_rng(0)
    game = pyspiel.load_game("hanabi", {"players": 2})

    def in_openspiel() -> None:
        for _ in range(num_games):
            state = game.new_initial_state()
            players = numpy_player.Player(), numpy_player.Player()
            while not state.is_terminal():
                if state.is_chance_node():
                    state.apply_action(pyspiel.sample_action(state.chance_outcomes(), rng.random())[0])
                    continue
                views = [(np.array(state.observation_tensor(seat)), state.legal_actions(seat)) for seat in range(2)]
                moves = [player.act(*view) for player, view in zip(players, views, strict=True)]
                state.apply_action(moves[state.current_player()])

    ours = partial(play.play, env, seats, play.Rules(num_games))
    ours()  # compiles
    seconds, theirs = np.median([[timed(ours)[0], timed(in_openspiel)[0]] for _ in range(3)], 0)
    print_head("a class Player", "games/s", "in OpenSpiel, games/s", "x its time there")
    print_row("numpy_player.py", f"{num_games / seconds:,.0f}", f"{num_games / theirs:,.0f}", f"{seconds / theirs:.2f}")


def main(race_games: int = 250) -> None:
    print(hardware())
    print_head("network", "players", "games/s", "plain, games/s", "x plain", "turns played")
    for players in (2, 5):
        race(players, race_games)
    race_player(race_games)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
