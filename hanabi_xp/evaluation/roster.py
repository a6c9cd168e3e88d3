"""The policies that a command's PATHs hold, in their groups."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

from hanabi_xp.checkpoint import GameSize
from hanabi_xp.errors import require
from hanabi_xp.evaluation.against import partner_group
from hanabi_xp.evaluation.groups import describe_policies, ignoring, make_groups, without_repeats
from hanabi_xp.evaluation.loader import Loader
from hanabi_xp.evaluation.names import name_partner_files, place_name
from hanabi_xp.evaluation.policy import Entry, LoadedPolicy, common_game, find_entries
from hanabi_xp.evaluation.schema import Described, Group, Seats
from hanabi_xp.game import HanabiEnv, make_env


class Request(Protocol):
    """The flags that say what to load."""

    paths: tuple[Path, ...]
    num_players: int | None
    script: list[Path]
    trust_source: bool


@dataclass
class Roster:
    """No code of theirs is run until `policies` is read."""

    request: Request
    entries: list[Entry]
    game: GameSize
    groups: list[Group]
    partners: list[int]  # of --against, as indices of the entries

    @property
    def env(self) -> HanabiEnv:
        return make_env(self.game)

    @cached_property
    def loader(self) -> Loader:
        return Loader(self.env, [script.resolve() for script in self.request.script], self.request.trust_source)

    @cached_property
    def policies(self) -> list[LoadedPolicy]:
        return list(map(self.loader.load, self.entries))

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

    def repeats_a_seed(self, seats: Seats) -> bool:
        """Under --ignore-setting a group may hold two runs of one seed. They are no strangers."""
        return len({self.entries[index].seed for index in seats}) < len(set(seats))


def find_policies(
    request: Request, snapshots: bool = False, ignore: Iterable[str] = (), against: Sequence[Path] = ()
) -> Roster:
    require(request.paths, "give at least one PATH: a checkpoint, a folder of runs or a partner .py file")
    for script in request.script:
        require(script.is_file(), f"--script {script} is not a file")
    own = without_repeats(ignoring(find_entries(request.paths, snapshots), ignore))
    entries = own + without_repeats(find_entries(against))
    name_partner_files(entries)
    partners = list(range(len(own), len(entries)))
    groups = make_groups(own) + [partner_group(entries[index], index) for index in partners]
    return Roster(request, entries, common_game(entries, request.num_players), groups, partners)
