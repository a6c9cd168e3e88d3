"""The flags of the commands of xp_inspect that measure policies."""

from dataclasses import dataclass
from pathlib import Path

from xp_eval import PlayFlags


@dataclass
class Compare(PlayFlags):
    """How often each two policies would play differently, what that costs them, and which hints they misread."""

    num_games: int = 200
    """games for each seating"""
    out: Path = Path("results/compare")
    """the folder for compare.html, .txt, .json and .png"""


@dataclass
class Symmetry(PlayFlags):
    """The points that each policy loses with a copy of itself whose colours are relabelled. It needs only one seed."""

    num_games: int = 1000
    """self-play games for each policy"""
    out: Path = Path("results/symmetry")
    """the folder for symmetry.json and symmetry.png"""
    results: Path | None = None
    """an evaluation of the same policies, to show the meter against each seed's SP-XP gap"""


@dataclass
class Conventions(PlayFlags):
    """A heatmap for each policy of the next player's move, given the last move."""

    num_games: int = 1000
    """self-play games for each policy"""
    out: Path = Path("results/conventions")
    """the folder for conventions.png and conventions.json"""


@dataclass
class Agreement(PlayFlags):
    """How well each policy predicts the moves of recorded games."""

    num_games: int = 1_000_000
    """the most recorded games to use"""
    out: Path = Path("results/agreement")
    """the folder for agreement.json"""
    games: tuple[Path, ...] = ()
    """hanab.live's .json files, AH2AC2's .safetensors, or folders of them"""
    skip_unplayable: bool = False
    """pass over the games that cannot be played, and count them by reason"""
