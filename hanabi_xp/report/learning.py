"""Learning curves from the runs' metrics.jsonl: each group's mean, in a band from its worst seed to its best."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from hanabi_xp.checkpoint import FORMAT
from hanabi_xp.errors import Refusal, note
from hanabi_xp.evaluation.groups import describe_policies, make_groups, without_repeats
from hanabi_xp.evaluation.policy import find_entries
from hanabi_xp.evaluation.schema import Results
from hanabi_xp.report.style import add_legend
from hanabi_xp.report.tables import main_groups, marked

BINS = 100  # A curve has at most this many points, each the mean of its updates.


def unplayed(folder: Path) -> Results:
    """A folder's runs in their groups, as results with no games."""
    entries = without_repeats(find_entries([folder]))
    groups = make_groups(entries)
    game = entries[0].meta["game"]
    policies = describe_policies(entries, groups)
    return Results(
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
                raise Refusal.of(f"line {number} of {path} is no line of metrics", error) from None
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


def learning_curves(evaluations: Sequence[Results], metrics: Sequence[str]) -> Figure:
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
                logs.append((marked(group), seeds))
    figure = Figure((max(6.5, 4.5 * len(metrics)), 3.6), layout="constrained")
    legend = {}
    for column, metric in enumerate(metrics, 1):
        axes = figure.add_subplot(1, len(metrics), column)
        for number, (name, seeds) in enumerate(logs):
            points = [seed[np.isfinite(seed[:, column])][:, [0, column]] for seed in seeds]
            if known := [some for some in points if len(some)]:
                steps, mean, low, high = band(known)
                dashes = ["-", "--", ":", "-."][number // 10 % 4]
                marker = "." if len(steps) < 3 else ""
                (line,) = axes.plot(steps, mean, marker + dashes, color=f"C{number}")
                axes.fill_between(steps, low, high, color=f"C{number}", alpha=0.2, linewidth=0)
                legend[number] = line, f"{name} ({len(seeds)} {'seeds' if len(seeds) > 1 else 'seed'})"
        if not axes.lines:
            raise Refusal(f"no metrics.jsonl beside these policies has {metric}: docs/train.md lists the metrics")
        axes.set(xlabel="training steps", ylabel=metric)
        axes.grid(alpha=0.3)
    add_legend(figure, list(legend.values()))
    return figure
