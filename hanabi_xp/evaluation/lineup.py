"""The steps of an evaluation: find, seat, play, summarise."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm import tqdm

from hanabi_xp.checkpoint import FORMAT, GameSize
from hanabi_xp.errors import Refusal, note
from hanabi_xp.evaluation.groups import (
    describe_policies,
    ignoring,
    make_groups,
    without_repeats,
)
from hanabi_xp.evaluation.loader import Loader
from hanabi_xp.evaluation.options import Games, require_count
from hanabi_xp.evaluation.play import Cache, Rules, play
from hanabi_xp.evaluation.policy import Entry, common_game, find_entries
from hanabi_xp.evaluation.schema import Group, Played, Results, Seating, Seats
from hanabi_xp.evaluation.seatings import cross_tables, make_seatings
from hanabi_xp.evaluation.stats import summarise

if TYPE_CHECKING:
    from jaxmarl.environments.hanabi.hanabi import HanabiEnv


@dataclass
class Lineup:
    """The policies that are to meet, before any code of theirs is run."""

    args: Games
    entries: list[Entry]
    game: GameSize
    groups: list[Group]
    max_seatings: int | None

    @classmethod
    def find(cls, args: Games, snapshots: bool, max_seatings: int | None, ignore: Iterable[str] = ()) -> Lineup:
        if max_seatings is not None:
            require_count("max_seatings", max_seatings)
        entries = without_repeats(ignoring(find_entries(args.paths, snapshots), ignore))
        return cls(args, entries, common_game(entries, args.num_players), make_groups(entries), max_seatings)

    def seat(self, within_groups: bool, mixed: bool, max_mixed: int) -> list[Seats]:
        require_count("max_mixed", max_mixed)
        if mixed and within_groups:
            raise Refusal("--mixed and --within-groups contradict each other: drop one")
        args = self.args
        players = self.game["num_players"]
        limit = max_mixed if mixed else 0
        seatings = make_seatings(self.groups, players, limit, within_groups, self.max_seatings, args.seed)
        if len(seatings) == len(self.entries) and len(self.groups) > 1:
            note(f"no group has {players} seeds, so all is self-play. --mixed seats groups together")
        advice = " --max-seatings plays a sample." if len(seatings) > 2000 and not self.max_seatings else ""
        note(f"Playing {len(seatings):,} seatings of {args.num_games:,} games.{advice}", "")
        return seatings

    def play(self, env: HanabiEnv, seatings: Iterable[Seats], out: Path | None) -> dict[Seats, Played]:
        """With `out`, each result is kept there as it comes, and is not played again."""
        args = self.args
        loader = Loader(env, self.args.script, self.args.trust_source)
        rules = Rules(args.num_games, args.seed, args.sample)
        policies = list(map(loader.load, self.entries))
        score = Cache(out / "cache.jsonl", self.game, rules).play if out else play
        return {seats: score(env, [policies[index] for index in seats], rules, args.batch_size) for seats in seatings}

    def summarise(self, played: dict[Seats, Played]) -> Results:
        args = self.args
        players = self.game["num_players"]
        for group in self.groups:
            together = cross_tables(group["policies"], players, self.max_seatings, args.seed)
            scores = summarise(group["policies"], players, played, together)
            group["sp"] = scores["sp"]
            group["xp"] = scores["xp"]
            group["gap"] = scores["gap"]
        return Results(
            format=FORMAT,
            num_games=int(args.num_games),
            seed=int(args.seed),
            sample=bool(args.sample),
            game=self.game,
            policies=describe_policies(self.entries, self.groups),
            seatings=[
                Seating(seats=list(seats), mean=x["mean"], sem=x["sem"], perfect=x["perfect"], bombed=x["bombed"])
                for seats, x in played.items()
            ],
            groups=self.groups,
        )


def progress(seatings: Sequence[Seats], unit: str = "seatings") -> Iterator[Seats]:
    """A bar on standard error, which is redrawn seldom if that is a log file."""
    yield from tqdm(seatings, unit=f" {unit}", mininterval=0.5 if sys.stderr.isatty() else 10)
