"""The steps of an evaluation: find, seat, play, summarise."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tqdm import tqdm

from hanabi_xp.checkpoint import FORMAT, GameSize
from hanabi_xp.errors import UserError, note, require
from hanabi_xp.evaluation.against import partner_group, summarise_against, tables_with
from hanabi_xp.evaluation.cache import Cache
from hanabi_xp.evaluation.flags import PlayFlags, require_count
from hanabi_xp.evaluation.groups import describe_policies, ignoring, make_groups, without_repeats
from hanabi_xp.evaluation.loader import Loader
from hanabi_xp.evaluation.names import name_partner_files, place_name
from hanabi_xp.evaluation.play import play
from hanabi_xp.evaluation.policy import Entry, LoadedPolicy, common_game, find_entries
from hanabi_xp.evaluation.schema import Described, Evaluation, Group, Played, SeatingScore, Seats
from hanabi_xp.evaluation.seatings import cross_tables, make_seatings
from hanabi_xp.evaluation.stats import summarise
from hanabi_xp.game import HanabiEnv, make_env, perfect_score


@dataclass
class Lineup:
    """The policies that are to meet. No code of theirs is run until `policies` is read."""

    args: PlayFlags
    entries: list[Entry]
    game: GameSize
    groups: list[Group]
    max_seatings: int | None
    partners: list[int]  # of --against, as indices of the entries

    @classmethod
    def find(
        cls,
        args: PlayFlags,
        snapshots: bool = False,
        max_seatings: int | None = None,
        ignore: Iterable[str] = (),
        against: Sequence[Path] = (),
    ) -> Lineup:
        if max_seatings is not None:
            require_count("max_seatings", max_seatings)
        own = without_repeats(ignoring(find_entries(args.paths, snapshots), ignore))
        entries = own + without_repeats(find_entries(against))
        name_partner_files(entries)
        partners = list(range(len(own), len(entries)))
        groups = make_groups(own) + [partner_group(entries[index], index) for index in partners]
        return cls(args, entries, common_game(entries, args.num_players), groups, max_seatings, partners)

    @property
    def env(self) -> HanabiEnv:
        return make_env(self.game)

    @cached_property
    def policies(self) -> list[LoadedPolicy]:
        return list(map(Loader(self.env, self.args.script, self.args.trust_source).load, self.entries))

    @cached_property
    def described(self) -> list[Described]:
        return describe_policies(self.entries, self.groups)

    @property
    def short_names(self) -> list[str]:
        """Of the policies, for where no group is meant: their places, if those tell them apart in fewer letters."""
        names = [row["name"] for row in self.described]
        places = list(map(place_name, self.entries))
        is_shorter = len("".join(places)) < len("".join(names))
        return places if is_shorter and len(set(places)) == len(places) else names

    def seat(self, within_groups: bool, mixed: bool, max_mixed: int) -> list[Seats]:
        require_count("max_mixed", max_mixed)
        if mixed and within_groups:
            raise UserError("--mixed and --within-groups contradict each other: drop one")
        args = self.args
        players = self.game["num_players"]
        if self.partners:
            require(not (mixed or self.max_seatings), "--against sets the seatings: drop --mixed and --max-seatings")
            seatings = [(index,) * players for index in range(len(self.entries))]
            for member, entry in enumerate(self.entries[: self.partners[0]]):
                others = [partner for partner in self.partners if self.entries[partner].player != entry.player]
                require(others, f"{entry.path} is its own only partner: give --against others")
                if others != self.partners:
                    note(f"{entry.path} is among the partners, and is scored only with the other {len(others)}")
                seatings += [seats for partner in others for seats in tables_with(member, partner, players)]
        else:
            limit = max_mixed if mixed else 0
            seatings = make_seatings(self.groups, players, limit, within_groups, self.max_seatings, args.seed)
        if len(seatings) == len(self.entries) and len(self.groups) > 1:
            note(f"no group has {players} seeds, so all is self-play. --mixed seats groups together")
        advice = " --max-seatings plays a sample." if len(seatings) > 2000 and not self.max_seatings else ""
        note(f"Playing {len(seatings):,} seatings of {args.num_games:,} games.{advice}", "")
        return seatings

    def play(self, seatings: Sequence[Seats], out: Path | None) -> dict[Seats, Played]:
        """With `out`, each result is kept there as it comes, and is not played again."""
        args = self.args
        policies = self.policies
        score = Cache(out / "cache.jsonl", self.game, args.rules).play if out else play
        played = {}
        for seats in progress(seatings):
            played[seats] = score(self.env, [policies[index] for index in seats], args.rules, args.batch_size)
        return played

    def summarise(self, played: dict[Seats, Played]) -> Evaluation:
        args = self.args
        players = self.game["num_players"]
        for group in self.groups:
            members = group["policies"]
            tables = [] if self.partners else cross_tables(members, players, self.max_seatings, args.seed)
            # Under --ignore-setting a group may hold two runs of one seed. They are no strangers.
            together = [seats for seats in tables if len({self.entries[index].seed for index in seats}) == players]
            is_independent = group["independent_seeds"] == len(members)
            if not is_independent and not group["snapshot"]:
                note(f"some runs of {group['name']} share a seed or began from one policy, so it has no interval")
            scores = summarise(members, played, together, perfect_score(self.game), is_independent)
            if scores["xp"] and len(tables) < math.perm(len(members), players):
                scores["xp"]["sampled_from"] = math.perm(len(members), players)
            group["sp"] = scores["sp"]
            group["xp"] = scores["xp"]
            group["gap"] = scores["gap"]
        results = Evaluation(
            format=FORMAT,
            num_games=int(args.num_games),
            seed=int(args.seed),
            sample=bool(args.sample),
            game=self.game,
            policies=self.described,
            seatings=[
                SeatingScore(seats=list(seats), mean=x["mean"], sem=x["sem"], perfect=x["perfect"], bombed=x["bombed"])
                for seats, x in played.items()
            ],
            groups=self.groups,
        )
        if self.partners:
            own = [group for group in self.groups if not group.get("partner")]
            results["against"] = [summarise_against(x, self.partners, played, perfect_score(self.game)) for x in own]
        return results


def progress(seatings: Sequence[Seats], unit: str = "seatings") -> Iterator[Seats]:
    """A bar on standard error, which is redrawn seldom if that is a log file."""
    yield from tqdm(seatings, unit=f" {unit}", mininterval=0.5 if sys.stderr.isatty() else 10)
