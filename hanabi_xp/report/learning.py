"""Learning curves from the runs' metrics.jsonl: each group's mean, in a band from its worst seed to its best."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import rcParams
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from hanabi_xp.checkpoint import FORMAT
from hanabi_xp.errors import UserError, because, note
from hanabi_xp.evaluation.groups import describe_policies, make_groups, without_repeats
from hanabi_xp.evaluation.policy import find_entries
from hanabi_xp.evaluation.schema import Evaluation
from hanabi_xp.report.style import STYLE, Picture, add_legend, ink
from hanabi_xp.report.tables import main_groups, marked

BINS = 100  # A curve has at most this many points, each the mean of its updates.
AXIS_NAMES = {
    "charts/episodic_return": "score in training games",
    "charts/greedy_return": "greedy self-play score",
    "charts/episodic_length": "turns in a game",
    "charts/episodic_bombed": "share of games that lose every life",
    "charts/plays": "share of moves that play",
    "charts/discards": "share of moves that discard",
    "charts/hints": "share of moves that hint",
    "charts/SPS": "steps a second",
    "charts/ent_coef": "entropy coefficient",
    "losses/entropy": "entropy of the policy, in nats",
    "losses/approx_kl": "KL divergence of an update",
    "losses/clipfrac": "share of ratios that are clipped",
}


def unplayed(folder: Path) -> Evaluation:
    """A folder's runs in their groups, as results with no games."""
    entries = without_repeats(find_entries([folder]))
    groups = make_groups(entries)
    game = entries[0].meta["game"]
    policies = describe_policies(entries, groups)
    return Evaluation(
        format=FORMAT, num_games=0, seed=0, sample=False, game=game, policies=policies, seatings=[], groups=groups
    )


def read_log(path: Path, metrics: Sequence[str]) -> np.ndarray:
    """[updates, the step and then each metric], NaN where a line lacks one."""
    rows = []
    lines = path.read_bytes().splitlines()
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                row = json.loads(line)
                rows.append([float(row["global_step"]), *(float(row.get(name, "nan")) for name in metrics)])
        except (ValueError, KeyError, TypeError) as error:
            if number < len(lines):  # The last may be half written.
                raise because(f"line {number} of {path} is no line of metrics", error) from None
    return np.reshape(rows, (-1, 1 + len(metrics)))


def band(seeds: Sequence[np.ndarray]) -> np.ndarray:
    """Each seed's [points, (step, value)] -> [(step, mean, lowest, highest), bins], over the seeds that got so far."""
    width = max(seed[:, 0].max() for seed in seeds) / BINS
    bins = dict[int, list[np.ndarray]]()
    for seed in seeds:
        places = np.ceil(seed[:, 0] / width).astype(int)
        for place in np.unique(places):
            bins.setdefault(place, []).append(seed[places == place].mean(0))
    points = [np.array(bins[place]) for place in sorted(bins)]
    return np.transpose([(*some.mean(0), some[:, 1].min(), some[:, 1].max()) for some in points])


def smoothed(values: np.ndarray, reach: int) -> np.ndarray:
    """Each point's mean with up to `reach` points on each side. Near an end it takes fewer, so that nothing shifts."""
    reaches = [min(reach, index, len(values) - 1 - index) for index in range(len(values))]
    return np.array([values[index - near : index + near + 1].mean() for index, near in enumerate(reaches)])


def seed_count(counts: Sequence[int]) -> str:
    """`counts` are of the seeds that have data, in each panel."""
    if min(counts) < max(counts):
        return f"{min(counts)} to {max(counts)} seeds"
    return "1 seed" if max(counts) == 1 else f"{max(counts)} seeds"


def learning_curves(evaluations: Sequence[Evaluation], metrics: Sequence[str], smooth: int = 0) -> Figure:
    logs = []
    for results in evaluations:
        for group in main_groups(results):
            if not group["settings"]:  # a partner file
                continue
            seeds = []
            for index in group["policies"]:
                path = Path(results["policies"][index]["path"]).with_name("metrics.jsonl")
                if path.exists():
                    seeds.append(read_log(path, metrics))
                else:
                    note(f"{path} does not exist, so that seed has no curve")
            if seeds:
                logs.append((marked(group["name"], group), seeds))
    size = rcParams["figure.figsize"]
    if size == STYLE["figure.figsize"]:  # No style of the user's has set it.
        size = [max(6.5, 4.5 * len(metrics)), 3.6]
    figure = Picture(size, layout="constrained")
    lines = {}
    counts = defaultdict(list)
    for column, metric in enumerate(metrics, 1):
        axes = figure.add_subplot(1, len(metrics), column)
        for number, (_, seeds) in enumerate(logs):
            points = [seed[np.isfinite(seed[:, column])][:, [0, column]] for seed in seeds]
            if known := [some for some in points if len(some)]:
                steps, mean, low, high = (smoothed(values, smooth) for values in band(known))
                color, lap = ink(number)
                dashes = (0, (4, 1.5, *[1, 1.5] * (lap - 1))) if lap else "-"
                marker = "." if len(steps) < 3 else ""
                (lines[number],) = axes.plot(steps, mean, color=color, linestyle=dashes, marker=marker)
                axes.fill_between(steps, low, high, color=color, alpha=0.2, linewidth=0)
                counts[number].append(len(known))
        if not axes.lines:
            raise UserError(f"no metrics.jsonl beside these policies has {metric}: docs/train.md lists the metrics")
        axes.set(xlabel="training steps", ylabel=AXIS_NAMES.get(metric, metric.split("/")[-1].replace("_", " ")))
        axes.xaxis.set_major_formatter(EngFormatter(sep="", useMathText=False))
        axes.grid(alpha=0.3)
    legend = [(line, f"{logs[number][0]} ({seed_count(counts[number])})") for number, line in lines.items()]
    add_legend(figure, legend, "A line is the mean over seeds, and its band runs from the lowest to the highest.")
    return figure
