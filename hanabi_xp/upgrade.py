"""All that exists for the files which earlier releases stored. Those include the sources inside checkpoints."""

import contextlib
import copy
import hashlib
import json
import re
from pathlib import Path
from typing import Any

from hanabi_xp.checkpoint import Meta, group_name
from hanabi_xp.errors import require
from hanabi_xp.game import perfect_score

# Stored sources

MINI = dict(num_colors=3, cards_per_rank=(3, 2, 1), hand_size=3, max_info_tokens=4, max_life_tokens=2, hidden_size=64)
MINI |= dict(num_envs=256, num_steps=32, update_epochs=2, learning_rate=3e-3, total_timesteps=5e6)
LAPTOP = dict(hidden_size=128, num_envs=128, num_steps=16, update_epochs=1, num_minibatches=2, total_timesteps=3e6)
LAPTOP |= dict(learning_rate=3e-3, gamma=0.99, gae_lambda=0.6, ent_coef=0.25)
LAPTOP |= dict(card_features=True, mover_only=True, bomb_warmup=2.4e6)
PRESETS: dict[str, Any] = dict(paper={}, laptop=LAPTOP, mini=MINI)  # for the trainers of 9f2e8a7, which name none


def add_released_names(args_class: type) -> None:
    """The paper's trainers of 9f2e8a7 call this when they are imported. They need nothing from it."""


# Runs


def completed(meta: Meta) -> Meta:
    """With what earlier releases did not store, or stored otherwise."""
    meta = Meta(wandb_step=meta.get("step", 0)) | meta
    if "parent_seed" in meta:
        meta.setdefault("root_seed", meta["parent_seed"])
    if "raised_at" in meta.get("settings", {}):  # It had the group of a run whose steps were never raised.
        meta["group"] = group_name(meta["group"][:-8], meta["script"], meta["settings"])
    return meta


# Results, figures and games


def completed_results(results: Any, fewest_seeds: int) -> Any:
    """To be shown. Earlier releases gave intervals from too few seeds, and their labels said less."""
    if any("worst" not in row for row in results.get("against", [])):
        results = results | {"against": [completed_against(results, row) for row in results["against"]]}
    if all("independent_seeds" in group for group in results["groups"]):
        return results
    results = copy.deepcopy(results)
    best = perfect_score(results["game"])
    for group in results["groups"]:
        members = set(group["policies"])
        seeds = {results["policies"][index]["args"].get("seed") for index in members}
        group["independent_seeds"] = len(seeds)
        own = [one for one in results["seatings"] if set(one["seats"]) <= members]
        if len(members) == 1:
            group["sp"]["sem"] = own[0]["sem"]
        if group["xp"]:
            together = [one["mean"] for one in own if len(set(one["seats"])) == len(one["seats"])]
            group["xp"] |= dict(worst=min(together), best=max(together))
            for summary, least in [(group["xp"], 0), (group["gap"], -best)]:
                holds = summary["ci95"] and len(members) == len(seeds) >= fewest_seeds
                summary["ci95"] = [min(max(end, least), best) for end in summary["ci95"]] if holds else None
        if repeat := re.search(r"(?<= )#\d+$", group["name"]):
            group["labels"]["repeat"] = repeat[0]
        if len({str(other.get("sources")) for other in results["groups"] if other["script"] == group["script"]}) > 1:
            group["labels"]["source"] = f"source={group['sources'][0][:6]}"
    return results


def completed_against(results: Any, row: Any) -> Any:
    """0ebf083 gave a few seeds an interval over the deals alone."""
    means = []
    for member in row["policies"]:
        met = [one["mean"] for one in results["seatings"] if member in one["seats"] and len(set(one["seats"])) > 1]
        means.append(sum(met) / len(met))
    holds = len(means) == 1 or row["ci95_over"] != "deals"
    return row | dict(worst=min(means), best=max(means)) | ({} if holds else dict(ci95=None, ci95_over=None))


def people_of(file: Path, game: Any) -> list[int]:
    """The seats that people held, in a game of `play` from before its file said so. Empty for an export's."""
    if "times" not in game:
        return [seat for seat, name in enumerate(game["players"]) if name == f"seat {seat}: you"]
    record = file.parent / "study" / re.sub(r"^(game_\d+).*", r"\1.json", file.name)
    require(
        record.is_file(), f"{file} is of a study, and only {record} says which seat was the person's: copy that too"
    )
    return [json.loads(record.read_bytes())["seat"]]


def is_marked_figure(path: Path) -> bool:
    """0ebf083 listed no figure with its hash, and put this in its metadata."""
    return path.suffix in (".png", ".pdf") and path.is_file() and b"Drawn by hanabi-xp" in path.read_bytes()


def listed_games(folder: Path) -> set[str]:
    """The unchanged files of an earlier release's export, which listed one hash for each game in games.json."""
    found = set()
    with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
        for game in json.loads((folder / "games.json").read_bytes())["games"]:
            stem, listed = Path(game["file"]).stem, game["sha256"]
            names = [x for x in (f"{stem}.txt", f"{stem}.json", f"for_hanab_live/{stem}.json") if (folder / x).exists()]
            if hashlib.sha256(b"".join((folder / name).read_bytes() for name in names)).hexdigest() == listed:
                found.update(names)
    return found
