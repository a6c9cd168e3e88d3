"""What two-player agents do after a hint, in self-play: `python -m benchmarks.hints policies/cards/pool`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tyro

from benchmarks.common import print_head, print_row
from hanabi_xp.analysis.clashes import Reply
from hanabi_xp.analysis.compare import meet
from hanabi_xp.errors import as_script
from hanabi_xp.evaluation.loader import Loader
from hanabi_xp.evaluation.play import Rules
from hanabi_xp.evaluation.policy import common_game, find_entries, make_env

GAMES = 500
ANSWERS = ["newest", "oldest", "another"]


def answer(reply: Reply) -> str:
    """Which card the receiver played. A hint that touched one card cannot tell the newest from the oldest."""
    is_newest = "play the newest card touched" in reply.done
    is_oldest = "play the oldest card touched" in reply.done
    if is_newest and is_oldest:
        return "the only one"
    if is_newest:
        return "newest"
    if is_oldest:
        return "oldest"
    return "another" if reply.done[0].startswith("play") else "none"


def shares(replies: Sequence[Reply]) -> list[float]:
    """The share of hints that a play follows, and then how the plays that involve a choice divide into ANSWERS."""
    counts = Counter(map(answer, replies))
    choices = max(sum(counts[name] for name in ANSWERS), 1)
    plays = len(replies) - counts["none"]
    return [plays / max(len(replies), 1), *(counts[name] / choices for name in ANSWERS)]


def main(folder: tyro.conf.Positional[Path]) -> None:
    entries = find_entries([folder])
    loader = Loader(make_env(common_game(entries, 2)), [], False)
    print_head("agent", "hint", "hints in a game", "followed by a play", *ANSWERS)
    for entry in entries:
        policy = loader.load(entry)
        meeting = meet(loader.env, [policy, policy], (0, 1), Rules(GAMES), np.arange(GAMES))
        for kind, is_rank in {"rank": True, "colour": False}.items():
            replies = [reply for _, hint, reply in meeting.replies if hint.isdigit() == is_rank]
            print_row(str(entry.path), kind, f"{len(replies) / GAMES:.1f}", *(f"{x:.0%}" for x in shares(replies)))


if __name__ == "__main__":
    with as_script():
        tyro.cli(main, description=__doc__)
