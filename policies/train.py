"""Train agents in stages, as those of policies/cards/4p and 5p were. The same command resumes.

python policies/train.py --num-players 4

Other flags go to `xp_sweep.py grid ppo_cards.py` in every stage, as --seeds, --slurm, --track and --hidden-size do.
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
from hanabi_xp.sweep.runs import PlannedRun, plan
from policies.lives import save_with_fewer_lives

SEEDS = {2: "5 6 7 8", 3: "9 10 11 12", 4: "5 6 7 8 9", 5: "11 12 13 14 15 16"}
STEPS = {2: (5e6, 2e7, 2e7), 3: (5e6, 1.5e7, 2e7), 4: (5e6, 1.5e7, 2e7, 5e6), 5: (7e6, 1e7, 3e7)}
# The first stage has the trainer's defaults, whose high entropy settles the convention. The others refine it.
REFINE = """--final-ent-coef 0.003 --num-steps 32 --gamma 0.999 --gae-lambda 0.9
    --muon 20 --learning-rate 7.5e-4 --bomb-weight 0.5""".split()
LATER = {
    "second": [*REFINE, "--ent-coef", "0.04", "--num-envs", "256"],
    "third": [*REFINE, "--ent-coef", "0.05", "--num-envs", "512"],
    "fourth": [*REFINE, "--ent-coef", "0.18", "--num-envs", "512"],
}
# Five players have too few hints for every card. With lives to spare at first, they learn to play unhinted ones.
SPARE_LIVES = 5


@dataclass
class Args:
    num_players: Literal[2, 3, 4, 5] = 2
    """of standard Hanabi"""
    scale: float = 1
    """multiplies the steps of every stage, which add up to between 4e7 and 5e7"""
    out: Path = Path("results/agents")
    """gets the scores of each stage"""


def planned(flags: list[str]) -> tuple[Sweep, list[str], list[PlannedRun]]:
    """-> (the sweep's options, the trainer's flags, the runs)"""
    options, extra = parse(["grid", "ppo_cards.py", *flags])
    assert isinstance(options, Sweep)
    return options, extra, plan(options.settings(), extra, options.runs)[0]


def run_stage(flags: list[str], out: Path) -> list[Path]:
    """-> the folders of its seeds, once all have finished"""
    options, extra, runs = planned(flags)
    sweep(options, extra, out)
    return [run.folder for run in runs] if all(run.finished() for run in runs) else []


def stage(flags: list[str], out: Path) -> str | None:
    """-> the next stage's --init-from"""
    folders = run_stage(flags, out)
    return f"{folders[0].parent}/seed{{seed}}" if folders else None


def stage_with_spare_lives(flags: list[str], out: Path) -> str | None:
    *_, runs = planned(flags)
    lives = runs[0].identity.args["max_life_tokens"]
    folders = run_stage(["--final-ent-coef", "0.05", *flags, "--max-life-tokens", str(lives + SPARE_LIVES)], out)
    if not folders:
        return None
    starts = Path(f"{folders[0].parent}_{lives}lives")
    for folder in folders:
        save_with_fewer_lives(folder / "policy.safetensors", lives, starts / f"{folder.name}.safetensors")
    return f"{starts}/seed{{seed}}.safetensors"


@as_script("The same command goes on from here.")
def main() -> None:
    args, others = tyro.cli(Args, description=__doc__, return_unknown_args=True)
    require(args.scale > 0, f"--scale must be above 0, not {args.scale}")
    for flag in {word.replace("_", "-").partition("=")[0] for word in others}:
        require(flag != "--total-timesteps", "each stage has steps of its own: give --scale")
        require(flag not in ("--over", "--init-from"), f"{flag} does not fit several stages: use xp_sweep.py grid")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    jax.config.update("jax_platforms", "cpu")  # The GPUs are for the runs.

    players = args.num_players
    every = f"--num-players {players} --seeds {SEEDS[players]} --num-games 1000 --max-seatings 60".split() + others
    first, *middle, last = (["--total-timesteps", str(args.scale * steps)] for steps in STEPS[players])
    begin = stage_with_spare_lives if players == 5 else stage
    start = begin([*first, *every], args.out / f"{players}p-first")
    *names, last_name = list(LATER)[: len(middle) + 1]
    for steps, name in zip(middle, names, strict=True):
        if start:  # A dry run finishes no stage.
            start = stage([*steps, *LATER[name], "--init-from", start, *every], args.out / f"{players}p-{name}")
    last += LATER[last_name]
    if start and (folders := run_stage([*last, "--init-from", start, *every], args.out / f"{players}p")):
        print(f"The agents are in {folders[0].parent}.")


if __name__ == "__main__":
    main()
