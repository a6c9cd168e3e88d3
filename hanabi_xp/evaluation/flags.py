"""The flags of whatever plays games, and their checks."""

from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path

import tyro

from hanabi_xp.errors import UserError, flag
from hanabi_xp.evaluation.play import Rules


@dataclass
class PlayFlags:
    """The flags that xp_eval and xp_inspect share."""

    paths: tyro.conf.Positional[tuple[Path, ...]]
    """checkpoints, run folders, folders to search for runs, or partner .py files"""
    num_games: int = 5000
    """games for each seating"""
    seed: int = 0
    """seeds the deals, which all seatings share, and the ties"""
    out: Path = Path("results")
    """the folder to write to"""
    num_players: int | None = None
    """for partner files alone, which play standard Hanabi; 2 by default"""
    sample: bool = False
    """draw moves from the policy, instead of taking the likeliest"""
    script: tyro.conf.UseAppendAction[list[Path]] = field(default_factory=list)
    """a hacked trainer that some of the checkpoints came from"""
    trust_source: bool = False
    """run the Python source stored in the checkpoints; only for files that you trust"""
    batch_size: int | None = None
    """the most games played at once; by default 1000 on a CPU, else 5000, and never over 20,000"""

    @property
    def rules(self) -> Rules:
        return Rules(self.num_games, self.seed, self.sample)


def require_count(name: str, value: object, low: int = 1) -> None:
    if not (isinstance(value, Integral) and low <= int(value) < 2**31):
        raise UserError(f"{flag(name)} must be a whole number from {low} to {2**31 - 1}, not {value!r}")


def check(args: PlayFlags) -> None:
    if not args.paths:
        raise UserError("give at least one PATH: a checkpoint, a folder of runs or a partner .py file")
    require_count("num_games", args.num_games)
    if args.seed is not type(args).seed:  # A command may have None as its default.
        require_count("seed", args.seed, 0)
    for name, low in dict(batch_size=1, worst_of=args.num_games).items():
        if (value := getattr(args, name, None)) is not None:
            require_count(name, value, low)
    for script in args.script:
        if not script.is_file():
            raise UserError(f"--script {script} is not a file")
