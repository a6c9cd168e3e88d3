"""Self-play and cross-play of any policies: load them, play every seating, report SP and XP.

python xp_eval.py runs/ examples/rule_bot.py --out results
"""

import contextlib
import json
import os
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import tyro
from tqdm import tqdm

from xp_errors import Refusal, require_writable
from xp_groups import describe_policies, make_groups, make_seatings, without_repeats
from xp_play import Cache, Rules
from xp_plot import FIGURES, write_all
from xp_policy import Loader, common_game, find_entries, make_env
from xp_stats import summarise
from xp_tables import FORMATS, as_text, make_tables, values


@dataclass
class Games:
    """The flags that xp_inspect shares."""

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
    """the most games played at once; by default 1000 on a CPU, else 5000"""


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
    """past this many mixed tables, play a random sample of them"""
    track: bool = False
    """send the tables and figures to wandb"""
    wandb_project_name: str = "hanabi-xp"
    """the wandb project"""
    wandb_entity: str | None = None
    """the wandb team"""


@contextlib.contextmanager
def command(args: Games, if_stopped: str = "") -> Iterator[None]:
    """Check the flags, keep compiled programs, and end without a traceback."""
    if not args.paths:
        raise Refusal("give at least one PATH: a checkpoint, a folder of runs or a partner .py file")
    for name, low in dict(num_games=1, seed=0, max_mixed=1, batch_size=1, worst_of=args.num_games).items():
        if (value := getattr(args, name, None)) is not None and not low <= value < 2**31:
            raise Refusal(f"--{name.replace('_', '-')} must be from {low} to {2**31 - 1}, not {value}")
    if not jax.config.values["jax_compilation_cache_dir"]:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "hanabi-xp"
        jax.config.update("jax_compilation_cache_dir", str(cache))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    try:
        for script in args.script:
            if not script.is_file():
                raise Refusal(f"--script {script} is not a file")
        require_writable("--out", args.out)
        yield
    except OSError as error:
        raise Refusal(f"cannot use {error.filename or args.out}: {error.strerror}") from None
    except KeyboardInterrupt:
        print(f"\nStopped. {if_stopped}", file=sys.stderr)
        sys.exit(130)


def progress(seatings: Sequence[tuple[int, ...]]) -> Iterator[tuple[int, ...]]:
    """A bar on a terminal, else a plain line now and then."""
    if sys.stderr.isatty():
        yield from tqdm(seatings, unit=" seatings", leave=False)
        return
    began = printed = time.monotonic()
    for done, seats in enumerate(seatings, 1):
        yield seats
        if (now := time.monotonic()) - printed > 10 or done == len(seatings):
            left, printed = tqdm.format_interval((now - began) * (len(seatings) / done - 1)), now
            print(f"{done} of {len(seatings)} seatings, {left} left", file=sys.stderr)


def evaluate(args: Args) -> dict[str, Any]:
    """The contents of results.json."""
    entries = without_repeats(find_entries(args.paths, args.snapshots))
    game, rules = common_game(entries, args.num_players), Rules(args.num_games, args.seed, args.sample)
    groups, players = make_groups(entries), game["num_players"]
    seatings = make_seatings(groups, players, args.max_mixed * args.mixed, args.within_groups)
    if len(seatings) == len(entries) and len(groups) > 1:
        print(
            f"note: no group has {players} seeds, so all is self-play. --mixed seats groups together", file=sys.stderr
        )

    env = make_env(game)
    loader, cache = Loader(env, args.script, args.trust_source), Cache(args.out / "cache.jsonl", game, rules)
    policies = [loader.load(entry) for entry in entries]
    played = {
        seats: cache.play(env, [policies[i] for i in seats], rules, args.batch_size) for seats in progress(seatings)
    }

    described = describe_policies(entries, groups)
    shown = "mean", "sem", "perfect", "bombed"
    return {"format": 1, **rules._asdict(), "game": game, "policies": described} | {
        "seatings": [{"seats": list(seats)} | {k: result[k] for k in shown} for seats, result in played.items()],
        "groups": [group | summarise(group["policies"], players, played) for group in groups],
    }


def track(args: Args, results: dict[str, Any], figures: Sequence[Path]) -> None:
    import wandb

    config = {name: results[name] for name in ("num_games", "seed", "sample", "game")}
    with wandb.init(args.wandb_entity, args.wandb_project_name, args.out, job_type="xp_eval", config=config) as run:
        tables = {name: wandb.Table(*values(table)) for name, table in make_tables(results).items()}
        run.log(tables | {path.stem: wandb.Image(str(path)) for path in figures})


def report(args: Args, results: dict[str, Any]) -> None:
    args.out.mkdir(parents=True, exist_ok=True)
    if (args.out / "results.json").exists():  # An earlier evaluation's figures must not pass for this one's.
        for name in [f"{name}.png" for name in FIGURES] + [f"table2.{ending}" for ending in FORMATS]:
            (args.out / name).unlink(missing_ok=True)
    (args.out / "results.tmp").write_text(json.dumps(results, indent=1) + "\n")
    (args.out / "results.tmp").replace(args.out / "results.json")
    figures = write_all(results, args.out)

    tables = make_tables(results)
    varied = len({group["settings"].get("gae_lambda") for group in results["groups"]} - {None}) > 1
    print(*(as_text(tables[name]) for name in ["table1", *["table2"] * varied, "intervals"]), sep="\n")
    print(f"± is the spread over seatings, of {args.num_games:,} games each. Intervals take the seed as the unit.")
    print(f"In {args.out}: {', '.join(['results.json', *(path.name for path in figures)])} and the tables.")
    if args.track:
        track(args, results, figures)


def main() -> None:
    args = tyro.cli(Args)
    with command(args, "The same command goes on from the seatings played so far."):
        if args.mixed and args.within_groups:
            raise Refusal("--mixed and --within-groups contradict each other: drop one")
        if args.track:
            import wandb

            try:
                wandb.login()
            except wandb.Error as error:
                raise Refusal.of("--track needs `wandb login`, WANDB_API_KEY or WANDB_MODE=offline", error) from None
        report(args, evaluate(args))


if __name__ == "__main__":
    main()
