"""All that exists for the files which earlier releases stored. Those include the sources inside checkpoints."""

import copy
import importlib
import re
from pathlib import Path
from types import ModuleType
from typing import Any

from hanabi_xp.checkpoint import Meta, group_name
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


def moved_module(name: str) -> ModuleType:
    """A best response of 765735f imports `pool` from `hanabi_xp.evaluation`."""
    if name != "pool":
        raise AttributeError(name)
    return importlib.import_module("hanabi_xp.partners")


def describe_standalone(trainer: ModuleType, flags: list[str]) -> tuple[Any, Meta]:
    """For a sweep over a copy of a trainer from before 9f2e8a7, which reads its flags and names its run itself."""
    args = trainer.parse_args(flags)
    return args, trainer.describe(args)


# Runs

# Flags that came after the first release. At these values they are no settings, so earlier runs keep their folders.
ADDED_LATER = dict(card_features=False, hint_features=True, mover_only=False, muon=0, init_from=None)
ADDED_LATER |= dict(final_ent_coef=None, bomb_weight=None, bomb_warmup=0)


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


def is_unmarked_output(path: Path) -> bool:
    """Whether a file that bears no mark of ours is a figure or a table from before we marked them."""
    start = path.read_bytes()[:300]
    results = [text for text in map(Path.read_bytes, path.parent.glob("*.json")) if b'"format": 1' in text[:20]]
    beside_old_results = any(b'"independent_seeds"' not in text for text in results)
    if path.suffix == ".png":
        has_our_resolution = b"pHYs" + round(130 / 0.0254).to_bytes(4) in start
        return b"Matplotlib" in start and (has_our_resolution or any(b'"recipe"' in text for text in results))
    heads = rb"\| (Entropy)? \| |\\begin\{tabular\}\{l+\}\n(Entropy)? & .*\n\\hline\n|(name|ent_coef),\w+,|### |A is "
    return bool(re.match(heads, start)) and (beside_old_results or path.stem == "summary")


def is_unhashed_export(transcript: Path) -> bool:
    """For a game that games.json lists with no hash. `play` may have used its name since, and calls a person "you"."""
    return transcript.exists() and b": you\n" not in transcript.read_bytes()
