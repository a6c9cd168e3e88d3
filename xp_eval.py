"""Self-play (SP) and cross-play (XP) of any policies, as in Definition 2.3 of arXiv 2511.22581.

A seating says which policy sits in each seat. A group is the seeds of one experiment. Its SP is the mean score of each
seed with itself, and its XP is the mean score over all permutations of different seeds.

    python xp_eval.py runs/ examples/rule_bot.py --out results
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations, product
from pathlib import Path
from statistics import fmean

import tyro

from hanabi_xp.checkpoint import FORMAT
from hanabi_xp.errors import as_script, note, require, require_count, require_writable
from hanabi_xp.evaluation import stats
from hanabi_xp.evaluation.against import summarise_against, tables_against
from hanabi_xp.evaluation.cache import Cache
from hanabi_xp.evaluation.play import Rules, play, progress
from hanabi_xp.evaluation.roster import Roster, find_policies
from hanabi_xp.evaluation.sampling import balanced_sample, mixed_tables, require_few_enough
from hanabi_xp.evaluation.schema import Evaluation, Group, Played, Seats, Summaries, as_rows
from hanabi_xp.game import perfect_score
from hanabi_xp.report import output
from hanabi_xp.report.arrange import arranged, check_baseline
from hanabi_xp.training.machine import keep_compiled_programs
from hanabi_xp.training.tracking import require_login


@dataclass
class PlayFlags:
    """The flags that xp_inspect.py has too."""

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

    def check(self) -> None:
        require_count("num_games", self.num_games)
        if self.seed is not type(self).seed:  # A command may have None as its default.
            require_count("seed", self.seed, 0)
        for name in ("batch_size", "max_seatings", "max_mixed"):
            if getattr(self, name, None) is not None:
                require_count(name, getattr(self, name))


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


# The seatings. Each is a tuple with a policy's index for each seat, and seat 0 moves first.


def self_play(seeds: Sequence[int], players: int) -> list[Seats]:
    return [(seed,) * players for seed in seeds]


def is_sampled(args: Args, seeds: Sequence[int], players: int) -> bool:
    return math.perm(len(seeds), players) > (args.max_seatings or math.inf)


def cross_play(args: Args, seeds: Sequence[int], players: int) -> list[Seats]:
    """Definition 2.3: every way to seat different seeds. Edit this for another rule."""
    if args.against:
        return []
    if args.max_seatings and is_sampled(args, seeds, players):
        return balanced_sample(seeds, players, args.max_seatings, args.seed)
    return list(permutations(seeds, players))


def make_seatings(args: Args, roster: Roster) -> list[Seats]:
    """All that are played: each group's own, and those across groups, which count in no group's SP or XP."""
    players = roster.game["num_players"]
    alone = self_play(range(len(roster.entries)), players)
    if args.against:
        return alone + tables_against(roster.entries, roster.partners, players)

    groups = [group["policies"] for group in roster.groups]
    mingling = [group["policies"] for group in roster.groups if not group["snapshot"] and not args.within_groups]
    pool = sorted(index for seeds in mingling for index in seeds)
    max_mixed = args.max_mixed if args.mixed else 0
    require_few_enough(groups, len(pool), players, args.max_seatings, max_mixed)

    seatings = set(alone)
    for seeds in groups:
        seatings.update(cross_play(args, seeds, players))
    if players == 2:
        for seeds, others in permutations(mingling, 2):
            seatings.update(product(seeds, others))
    else:
        seatings.update(mixed_tables(pool, players, seatings, max_mixed))
    if len(seatings) == len(alone) and len(groups) > 1:
        note(f"no group has {players} seeds, so all is self-play. --mixed seats groups together")
    return sorted(seatings)


# Playing them


def play_all(args: Args, roster: Roster, seatings: Sequence[Seats], out: Path | None) -> dict[Seats, Played]:
    """Every seating plays the same deals, and each seat takes its likeliest move. `out` keeps each score at once."""
    advice = " --max-seatings plays a sample." if len(seatings) > 2000 and not args.max_seatings else ""
    note(f"Playing {len(seatings):,} seatings of {args.num_games:,} games.{advice}", "")
    policies = roster.policies
    play_games = Cache(out / "cache.jsonl", roster.game, args.rules).play if out else play
    played = {}
    for seats in progress(seatings, "seatings"):
        played[seats] = play_games(roster.env, [policies[index] for index in seats], args.rules, args.batch_size)
    return played


# SP and XP


def summarise(
    seeds: Sequence[int], played: Mapping[Seats, Played], together: Sequence[Seats], perfect: int, independent: bool
) -> Summaries:
    """`together` are the seeds' cross-play seatings."""
    alone = self_play(seeds, players=len(next(iter(played))))
    sp = fmean(played[seats]["mean"] for seats in alone)
    if not together:
        return {"sp": {"mean": sp, **stats.spread(played, alone)}, "xp": None, "gap": None}
    xp = fmean(played[seats]["mean"] for seats in together)
    bars = stats.error_bars(seeds, played, together, perfect) if independent else stats.ErrorBars()
    return {
        "sp": {"mean": sp, **stats.spread(played, alone)},
        "xp": {"mean": xp, **stats.spread(played, together), "ci95": bars.xp, "disjoint": bars.disjoint},
        "gap": {"mean": sp - xp, "ci95": bars.gap},
    }


def score_group(args: Args, roster: Roster, group: Group, played: Mapping[Seats, Played]) -> None:
    players = roster.game["num_players"]
    seeds = group["policies"]
    together = [seats for seats in cross_play(args, seeds, players) if not roster.repeats_a_seed(seats)]
    independent = group["independent_seeds"] == len(seeds)
    if not independent and not group["snapshot"]:
        note(f"some runs of {group['name']} share a seed or began from one policy, so it has no interval")
    scores = summarise(seeds, played, together, perfect_score(roster.game), independent)
    if scores["xp"] and is_sampled(args, seeds, players):
        scores["xp"]["sampled_from"] = math.perm(len(seeds), players)
    group["sp"], group["xp"], group["gap"] = scores["sp"], scores["xp"], scores["gap"]


def evaluate(args: Args, out: Path | None) -> Evaluation:
    """-> results.json. With no `out`, nothing is written."""
    args.check()
    require(not (args.mixed and args.within_groups), "--mixed and --within-groups contradict each other: drop one")
    if args.against:
        require(not (args.mixed or args.max_seatings), "--against sets the seatings: drop --mixed and --max-seatings")
    if out:
        require_writable("--out", out)
        output.require_room(out)
    if args.track:
        require(out, "track=True needs `out`, a folder for the figures that it sends")
        require_login()
    roster = find_policies(args, args.snapshots, args.ignore_setting, args.against)
    if args.baseline is not None:
        check_baseline(roster.groups, roster.described, args.baseline)

    played = play_all(args, roster, make_seatings(args, roster), out)
    for group in roster.groups:
        score_group(args, roster, group, played)

    results = Evaluation(
        format=FORMAT,
        num_games=int(args.num_games),
        seed=int(args.seed),
        sample=bool(args.sample),
        game=roster.game,
        policies=roster.described,
        seatings=as_rows(played),
        groups=roster.groups,
    )
    if args.against:
        own = [group for group in roster.groups if not group.get("partner")]
        perfect = perfect_score(roster.game)
        results["against"] = [summarise_against(group, roster.partners, played, perfect) for group in own]
    if args.baseline is not None:
        (results,) = arranged([results], baseline=args.baseline)
    if out:
        output.save(results, out)
        if args.track:
            output.send_to_wandb(results, out, args.wandb_project_name, args.wandb_entity)
    return results


@as_script("The same command goes on from the seatings played so far.")
def main() -> None:
    args = tyro.cli(Args)
    keep_compiled_programs()
    print(output.as_report(evaluate(args, args.out)))
    names = ["results.json", *(path.name for path in output.figures_in(args.out))]
    print(f"In {args.out}: {', '.join(names)} and the tables.")


if __name__ == "__main__":
    main()
