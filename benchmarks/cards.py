"""Where the time of ppo_cards.py goes, on one core: `python -m benchmarks.cards`. Other flags go to the trainer."""

import statistics
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import jax

import ppo_cards
from benchmarks.common import hardware, keep_to_one_core, print_head, print_row, timed
from hanabi_xp.training import make_env, parse_flags
from hanabi_xp.training.machine import keep_compiled_programs


def main() -> None:
    keep_to_one_core()
    keep_compiled_programs()
    args = ppo_cards.at_update(parse_flags(ppo_cards.Args, sys.argv[1:]), 1)
    env = make_env(args)
    state = ppo_cards.init_state(env, args)
    rollout = jax.jit(partial(ppo_cards.rollout, env))
    _, batch = rollout(args, state)

    @partial(jax.jit, static_argnames="with_tokens")
    def replay(state: ppo_cards.TrainState, actions: jax.Array, with_tokens: bool) -> Any:
        """The rollout's moves and deals again, with no network."""

        def turn(state: ppo_cards.TrainState, action: jax.Array) -> tuple[ppo_cards.TrainState, Any]:
            key, _, deal_key = jax.random.split(state.key, 3)
            legal = ppo_cards.legal_moves(env, state.games.state)
            games, _, _ = ppo_cards.step_games(env, state.games, action, deal_key)
            if not with_tokens:
                return state._replace(games=games, key=key), (legal, games.obs)
            memory, view = ppo_cards.movers_view(env, state.memory, state.games)
            return state._replace(games=games, memory=memory, key=key), (legal, view)

        return jax.lax.scan(turn, state, actions)

    learner = jax.tree.map(jax.numpy.copy, state)  # An update consumes the state that it is given.

    def update() -> Any:
        nonlocal learner
        learner, metrics = ppo_cards.update(env, args, learner)
        return metrics

    stages: dict[str, Callable[[], Any]] = {
        "JaxMARL's game, with the mover's observation": partial(replay, state, batch.action, False),
        "the memory and the tokens": partial(replay, state, batch.action, True),
        "acting": partial(rollout, args, state),
        "the gradient and the optimiser": update,
    }
    laps = [[timed(stage)[0] for stage in stages.values()] for _ in range(41)][1:]  # The first lap compiles.
    totals = [1e6 * statistics.median(seconds) / args.batch_size for seconds in zip(*laps, strict=True)]
    print(hardware())
    print_head("part", "microseconds a step", "share")
    for name, total, before in zip(stages, totals, [0, *totals], strict=False):  # Each stage includes those before it.
        print_row(name, f"{total - before:.0f}", f"{(total - before) / totals[-1]:.0%}")
    print(f"\nTraining takes {totals[-1] / totals[0]:.1f} times as long as the game alone.")


if __name__ == "__main__":
    main()
