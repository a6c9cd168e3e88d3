"""Self-play and cross-play of any policies: load them, play every seating, report SP and XP.

python xp_eval.py runs/ examples/rule_bot.py --out results
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import tyro

from hanabi_xp.evaluation.lineup import Lineup, progress
from hanabi_xp.evaluation.options import Games, command
from hanabi_xp.evaluation.policy import make_env
from hanabi_xp.evaluation.schema import Results
from hanabi_xp.report import output


@dataclass
class Args(Games):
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
    """a flag in which the seeds of one group may differ"""


def evaluate(args: Args) -> Results:
    """The contents of results.json."""
    lineup = Lineup.find(args, args.snapshots, args.max_seatings, args.ignore_setting)  # policies, game and groups
    seatings = lineup.seat(args.within_groups, args.mixed, args.max_mixed)
    played = lineup.play(make_env(lineup.game), progress(seatings), args.out)
    return lineup.summarise(played)


def track(args: Args, results: Results, figures: Sequence[Path]) -> None:
    output.send_to_wandb(results, figures, args.out, args.wandb_project_name, args.wandb_entity)


def report(args: Args, results: Results) -> None:
    figures = output.save(results, args.out)
    print(output.as_report(results))
    print(f"In {args.out}: {', '.join(['results.json', *(path.name for path in figures)])} and the tables.")
    if args.track:
        track(args, results, figures)


def main() -> None:
    args = tyro.cli(Args)
    with command(args, "The same command goes on from the seatings played so far."):
        output.require_own_results(args.out)
        if args.track:
            output.require_login()
        report(args, evaluate(args))


if __name__ == "__main__":
    main()
