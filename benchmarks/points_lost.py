"""Where the points go in self-play: `python -m benchmarks.points_lost policies/cards/2p`."""

from collections import Counter
from pathlib import Path

import numpy as np
import tyro

from benchmarks.common import print_head, print_row
from hanabi_xp.errors import as_script, require
from hanabi_xp.evaluation.play import Rules
from hanabi_xp.evaluation.roster import find_policies
from hanabi_xp.games.board import Board
from hanabi_xp.games.record import final_board, record
from xp_eval import PlayFlags

CAUSES = "every copy of a card was lost", "the turns ran out", "the last life was lost"


def points_lost(board: Board) -> tuple[int, int, int]:
    """A finished game's missing points, by CAUSES. A lost card also costs the higher ones of its colour."""
    env = board.env
    perfect = env.num_colors * env.num_ranks
    if not board.lives:
        return 0, 0, perfect
    left = Counter(board.deck) - Counter(board.discards)
    reachable = 0
    for color in range(env.num_colors):
        lost = [rank for rank in range(env.num_ranks) if not left[color, rank]]
        reachable += min(lost, default=env.num_ranks)
    return perfect - reachable, reachable - board.score, 0


def main(policies: tyro.conf.Positional[list[Path]], num_games: int = 500) -> None:
    require(num_games > 0, f"--num-games must be above 0, not {num_games}")
    roster = find_policies(PlayFlags(tuple(policies)))
    env = roster.env
    losses = []
    for policy in roster.policies:
        games = record(env, [policy] * env.num_agents, Rules(num_games), np.arange(num_games))
        losses += [points_lost(final_board(env, game)) for game in games]
    print_head("points lost because", "a game")
    for cause, points in zip(CAUSES, np.mean(losses, 0), strict=True):
        print_row(cause, f"{points:.2f}")


if __name__ == "__main__":
    with as_script():
        tyro.cli(main, description=__doc__)
