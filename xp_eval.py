"""Self-play and cross-play of any policies: load them, play every seating, report SP and XP.

python xp_eval.py runs/ examples/rule_bot.py --out results
"""

from dataclasses import dataclass, field
from pathlib import Path

import tyro

from hanabi_xp.errors import as_script
from hanabi_xp.evaluation.flags import PlayFlags
from hanabi_xp.interface import cross_play
from hanabi_xp.report.output import figures_in
from hanabi_xp.training.machine import keep_compiled_programs


@dataclass
class Args(PlayFlags):
    """Measure self-play (SP) and cross-play (XP). The same command again plays only what is missing."""

    snapshots: bool = False
    """also score the runs' snapshots, for SP and XP against training steps"""
    within_groups: bool = False
    """with two players, skip the pairs across groups, which only the heatmaps need"""
    mixed: bool = False
    """with three or more players, also seat policies of different groups together"""
    max_mixed: int = 1000
    """past this many mixed seatings, play a random sample of them"""
    track: bool = False
    """send the tables and figures to wandb"""
    wandb_project_name: str = "hanabi-xp"
    """the wandb project"""
    wandb_entity: str | None = None
    """the wandb team"""
    max_seatings: int | None = None
    """in a group with more cross-play seatings than this, play a balanced sample of them"""
    ignore_setting: tyro.conf.UseAppendAction[list[str]] = field(default_factory=list)
    """a flag in which the seeds of one group may differ, or `source` for their code"""
    against: tuple[Path, ...] = ()
    """partners, such as policies/cards/pool: the PATHs meet only these, and each group gets one number"""
    baseline: str | None = None
    """a group, by its name, its row or words such as ent-coef=0.05: also give how each other group differs from it"""


@as_script("The same command goes on from the seatings played so far.")
def main() -> None:
    args = tyro.cli(Args)
    keep_compiled_programs()
    print(cross_play(**vars(args)))  # find, seat, play, summarise, save
    print(
        f"In {args.out}: {', '.join(['results.json', *(path.name for path in figures_in(args.out))])} and the tables."
    )


if __name__ == "__main__":
    main()
