"""Read a trainer's command line, and refuse flags that cannot train."""

import argparse
import os
import re
import runpy
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np
import tyro

from hanabi_xp.checkpoint import read_meta
from hanabi_xp.errors import as_script, flag, require
from hanabi_xp.game import standard_game
from hanabi_xp.training.code import Code, bare
from hanabi_xp.training.flags import Flags
from hanabi_xp.training.lineage import lineage_of
from hanabi_xp.training.signals import say

Args = TypeVar("Args", bound=Flags)

LIMITS: dict[str, tuple[float, float]] = dict(
    seed=(0, 2**32 - 1),
    total_timesteps=(1, 1e18),
    learning_rate=(0, 10**9),
    num_envs=(1, 2**20),
    num_steps=(1, 2**20),
    update_epochs=(1, 1000),
    num_minibatches=(1, 2**20),
    gamma=(0, 1),
    gae_lambda=(0, 1),
    clip_coef=(1e-9, 10**9),
    ent_coef=(0, 10**9),
    vf_coef=(0, 10**9),
    max_grad_norm=(1e-9, 10**9),
    hidden_size=(1, 2**14),
    num_players=(2, 5),
    num_colors=(1, 6),
    cards_per_rank=(1, 1000),
    hand_size=(1, 1000),
    max_info_tokens=(1, 1000),
    max_life_tokens=(1, 1000),
    save_minutes=(0, 10**9),
    num_snapshots=(0, 10**9),
    eval_every=(1, 10**9),
    games_per_pass=(1, 10**9),
    final_ent_coef=(0, 10**9),
    muon=(0, 10**9),
    bomb_weight=(0, 10**9),
    bomb_warmup=(0, 1e18),
)


def for_tyro(word: str) -> list[str]:
    """wandb sweeps write --track=True, --anneal_lr=False and --cards_per_rank=[3, 2, 1], which tyro refuses."""
    if found := re.fullmatch(r"--([\w-]+)=True", word):
        return [f"--{found[1]}"]
    if found := re.fullmatch(r"--([\w-]+)=False", word):
        return [f"--no-{found[1]}"]
    if found := re.fullmatch(r"--cards.per.rank=\[(.*)\]", word):
        return ["--cards-per-rank", *found[1].replace(",", " ").split()]
    return [word]


def hand_over_an_ended_lineage(args_class: type[Flags], argv: Sequence[str]) -> None:
    """If --run-dir holds a run of a lineage that this trainer has left, its stored source takes the command line."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--run-dir", "--run_dir", nargs="?")
    save = Path(parser.parse_known_args(argv)[0].run_dir or os.devnull, "resume.safetensors")
    if not save.is_file():
        return
    saved = read_meta(save, "choose another --run-dir")
    theirs = lineage_of(Code.stored(saved))
    ours = lineage_of(args_class.script.code)
    if theirs.has_ended and ours.trainer == theirs.trainer and not ours.has_ended:
        say(f"{save.parent} is of an earlier network. It goes on with the {ours.trainer}.py that it stores.")
        with tempfile.TemporaryDirectory() as folder:
            script = Path(folder, f"{args_class.script.name}.py")
            script.write_text(bare(saved["source"]), encoding="utf-8")  # The seal vouches for no comment.
            runpy.run_path(str(script), run_name="__main__")
        sys.exit(0)


def parse_flags(args_class: type[Args], argv: Sequence[str] | None = None) -> Args:
    """The flags of `argv`. By default they are the command line's, and a mistake then ends the process."""
    if argv is None:
        with as_script():
            hand_over_an_ended_lineage(args_class, sys.argv[1:])
            return parse_flags(args_class, sys.argv[1:])
    words = [part for word in argv for part in for_tyro(word)]
    # The preset, --num-players and --init-from change the other flags' defaults, so they are found first.
    presets = re.findall(r"(?:^|\0)--preset[\0=]([^\0]*)", "\0".join(words))
    preset = presets[-1] if presets and presets[-1] in args_class.presets else args_class.preset
    with_defaults: Callable[..., Args] = args_class
    args = tyro.cli(args_class, args=words, default=with_defaults(preset=preset))
    defaults = with_defaults(preset=preset, num_players=args.num_players, init_from=args.init_from)
    if defaults != with_defaults(preset=preset):
        args = tyro.cli(args_class, args=words, default=defaults)
    if args.hand_size is None:
        args = replace(args, hand_size=standard_game(args.num_players)["hand_size"])
    check(args)
    return args


def check(args: Flags) -> None:
    flags = vars(args)
    for name, (low, high) in {**LIMITS, **args.limits}.items():
        if flags.get(name) is not None:
            valid = all(low <= x <= high for x in np.ravel(flags[name]))
            require(valid, f"{flag(name)} must be from {low:,} to {high:,}, not {flags[name]}")

    deck = args.num_colors * sum(args.cards_per_rank)
    dealt = args.num_players * flags["hand_size"]
    way_out = "raise --num-colors or --cards-per-rank, or lower --num-players or --hand-size"
    require(deck > dealt, f"the deck has {deck} cards and needs more than the {dealt} dealt: {way_out}")
    require(args.num_envs % args.num_minibatches == 0, f"--num-minibatches must divide --num-envs ({args.num_envs})")
    require(args.num_updates, f"--total-timesteps must cover one update: --num-envs x --num-steps = {args.batch_size}")
    require(args.num_snapshots <= args.num_updates, f"--num-snapshots can be at most {args.num_updates}, one an update")
    require(re.fullmatch(r"[^/\\]{1,80}", args.exp_name), "--exp-name must be 1 to 80 characters with no slash")
    if flags.get("hint_features") is False:
        require(flags["card_features"], "--no-hint-features needs --card-features")
