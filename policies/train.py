"""Train agents in two stages, as those of policies/cards were, and evaluate each stage. The same command resumes.

python policies/train.py --num-players 3

Other flags go to `xp_sweep.py grid ppo_cards.py` in both stages, as --seeds, --slurm, --track and --hidden-size do.
"""

import signal
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import jax
import tyro

from hanabi_xp.errors import as_script, require
from hanabi_xp.sweep.cli import sweep
from hanabi_xp.sweep.commands import Sweep, parse
from hanabi_xp.sweep.runs import plan

SEEDS = {2: "5 6 7 8", 3: "9 10 11 12", 4: "5 6 7 8 9", 5: "11 12 13 14 15 16"}
# The first stage has the trainer's defaults, whose high entropy settles the convention. The second refines it.
SECOND = """--ent-coef 0.04 --final-ent-coef 0.003 --num-envs 256 --num-steps 32 --gamma 0.999 --gae-lambda 0.9
    --muon 20 --learning-rate 7.5e-4 --bomb-weight 0.5""".split()


@dataclass
class Args:
    num_players: Literal[2, 3, 4, 5] = 2
    """of standard Hanabi"""
    scale: float = 1
    """multiplies the steps of both stages: 5e6, and then 2e7 for two players or 1.5e7 for more"""
    out: Path = Path("results/agents")
    """gets the scores of each stage"""


def run_stage(flags: list[str], out: Path) -> Path | None:
    """-> the folder of its seeds, once all have finished"""
    options, extra = parse(["grid", "ppo_cards.py", *flags])
    assert isinstance(options, Sweep)
    sweep(options, extra, out)
    runs, _ = plan(options.settings(), extra, options.runs)
    return runs[0].folder.parent if all(run.finished() for run in runs) else None


@as_script("The same command goes on from here.")
def main() -> None:
    args, others = tyro.cli(Args, description=__doc__, return_unknown_args=True)
    require(args.scale > 0, f"--scale must be above 0, not {args.scale}")
    for flag in {word.replace("_", "-").partition("=")[0] for word in others}:
        require(flag != "--total-timesteps", "each stage has steps of its own: give --scale")
        require(flag not in ("--over", "--init-from"), f"{flag} does not fit two stages: use xp_sweep.py grid")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    jax.config.update("jax_platforms", "cpu")  # The GPUs are for the runs.

    players = args.num_players
    both = f"--num-players {players} --seeds {SEEDS[players]} --num-games 1000 --max-seatings 60".split() + others
    steps = ["--total-timesteps", str(args.scale * 5e6)]
    first = run_stage([*steps, *both], args.out / f"{players}p-first")
    if not first:  # a dry run
        return
    steps = ["--total-timesteps", str(args.scale * (2e7 if players == 2 else 1.5e7))]
    second = run_stage([*steps, *SECOND, "--init-from", f"{first}/seed{{seed}}", *both], args.out / f"{players}p")
    if second:
        print(f"The agents are in {second}.")


if __name__ == "__main__":
    main()
