"""What a policy does: how it treats the colours, its conventions, and its games."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import tyro

from hanabi_xp.analysis import conventions as replies
from hanabi_xp.analysis import replay
from hanabi_xp.analysis import symmetry as meter
from hanabi_xp.checkpoint import GameSize, write_json
from hanabi_xp.errors import Refusal
from hanabi_xp.evaluation.groups import describe_policies, make_groups, without_repeats
from hanabi_xp.evaluation.options import Games, command
from hanabi_xp.evaluation.play import Rules, batches, play_batch
from hanabi_xp.evaluation.policy import Entry, Loader, Policy, common_game, find_entries, make_env
from hanabi_xp.report.tables import Row

if TYPE_CHECKING:
    from jaxmarl.environments.hanabi.hanabi import HanabiEnv

MAX_EXPORT = 100_000  # games, each a file or two


@dataclass
class Symmetry(Games):
    """How differently each policy would move if the colours were relabelled. It needs only one seed."""

    num_games: int = 1000
    """self-play games for each policy"""
    out: Path = Path("results/symmetry")
    """the folder for symmetry.json and symmetry.png"""
    results: Path | None = None
    """an evaluation of the same policies, to show the meter against each seed's SP-XP gap"""


@dataclass
class Conventions(Games):
    """A heatmap for each policy of the next player's move, given the last move."""

    num_games: int = 1000
    """self-play games for each policy"""
    out: Path = Path("results/conventions")
    """the folder for conventions.png and conventions.json"""


@dataclass
class Export(Games):
    """Games for hanab.live's viewer, and as text. The policies sit in order; one alone plays with itself."""

    num_games: int = 10
    """games to write"""
    out: Path = Path("results/games")
    """the folder for the games and games.json"""
    worst_of: int | None = None
    """play this many games, and write the worst of them, worst first"""
    text: bool = False
    """write only the transcripts, which any variant of the game has"""


def load(args: Games, entries: list[Entry], game: GameSize) -> tuple[HanabiEnv, list[Policy], list[Row]]:
    """-> (env, the policies, their descriptions)"""
    loader = Loader(make_env(game), args.script, args.trust_source)
    rows = [dict(row) for row in describe_policies(entries, make_groups(entries))]
    return loader.env, [loader.load(entry) for entry in entries], rows


def write(path: Path, contents: dict[str, object]) -> None:
    write_json(path, {"format": 1} | contents)


def symmetry(args: Symmetry, rules: Rules) -> None:
    entries = without_repeats(find_entries(args.paths))
    if (game := common_game(entries, args.num_players))["num_colors"] < 2:
        raise Refusal(f"{entries[0].path} plays with one colour, so there is nothing to relabel")
    gaps = meter.seed_gaps(args.results, [entry.path for entry in entries]) if args.results else []
    env, policies, rows = load(args, entries, game)
    print("disagreement   total variation")
    for index, (policy, row) in enumerate(zip(policies, rows, strict=True)):
        row |= meter.measure(env, policy, rules, args.batch_size) | ({"gap": gaps[index]} if gaps else {})
        print(f"{row['disagreement']:<15.3f}{row['total_variation']:<18.3f}{row['name']}", flush=True)
    write(args.out / "symmetry.json", rules._asdict() | {"game": game, "policies": rows})
    meter.draw(args.out / "symmetry.png", rows, make_groups(entries))
    print(f"In {args.out}: {', '.join(sorted(path.name for path in args.out.glob('symmetry.*')))}")


def conventions(args: Conventions, rules: Rules) -> None:
    entries = without_repeats(find_entries(args.paths))
    env, policies, rows = load(args, entries, game := common_game(entries, args.num_players))
    counts = [replies.count_replies(env, policy, rules, args.batch_size) for policy in policies]
    moves, rows = (
        replies.move_names(env),
        [r | {"counts": c.tolist()} for r, c in zip(rows, counts, strict=True)],
    )
    write(args.out / "conventions.json", rules._asdict() | {"game": game, "moves": moves, "policies": rows})
    replies.draw(args.out / "conventions.png", [row["name"] for row in rows], moves, counts)
    print(f"In {args.out}: conventions.png, conventions.json")


def export(args: Export, rules: Rules) -> None:
    if args.num_games > MAX_EXPORT:
        raise Refusal(f"--num-games can be at most {MAX_EXPORT:,} in an export: --worst-of picks from more")
    seated = find_entries(args.paths)
    game = common_game(seated, args.num_players)
    if len(seated) not in (1, players := game["num_players"]):
        raise Refusal(f"the PATHs hold {len(seated)} policies: give one, or one for each of the {players} seats")
    standard = common_game([], players)
    if not args.text and (differ := [f"{name} {x}" for name, x in game.items() if x != standard.get(name)]):
        raise Refusal(f"hanab.live's format is for standard Hanabi, not {', '.join(differ)}: --text writes transcripts")
    entries = {entry.path.resolve(): entry for entry in seated}
    env, policies, rows = load(args, list(entries.values()), game)
    order = [list(entries).index(entry.path.resolve()) for entry in seated] * (players // len(seated))
    seats, names = [policies[i] for i in order], [f"seat {seat}: {rows[i]['name']}" for seat, i in enumerate(order)]

    numbers = np.arange(args.num_games)
    if args.worst_of:
        rules = rules._replace(num_games=args.worst_of)
        scores = [play_batch(env, seats, rules, games).score for games in batches(args.worst_of, args.batch_size)]
        numbers = np.concatenate(scores)[: args.worst_of].argsort(kind="stable")[: args.num_games]
    parts = (numbers[part[part < len(numbers)]] for part in batches(len(numbers), args.batch_size))
    games = [game for part in parts for game in replay.record(env, seats, rules, part)]

    args.out.mkdir(parents=True, exist_ok=True)
    if (args.out / "games.json").exists():  # An earlier export's games must not pass for this one's.
        for path in args.out.glob("game_*"):
            if re.fullmatch(r"game_\d{3,}\.(json|txt)", path.name):
                path.unlink()
    listed = []
    for index, played in enumerate(games):
        path = args.out / f"game_{index:03}.txt"
        path.write_text(replay.transcript(env, played, names), encoding="utf-8")
        if not args.text:
            (path := path.with_suffix(".json")).write_text(json.dumps(replay.hanab_live(env, played, names)) + "\n")
        listed.append({"file": path.name, "score": played.score, "deal": played.number})
    write(args.out / "games.json", {"seed": args.seed, "game": game, "players": names, "games": listed})
    print(f"In {args.out}: {len(games)} games, scoring {np.mean([g.score for g in games]):.2f} on average; games.json")


def main() -> None:
    args: Any = tyro.cli(Symmetry | Conventions | Export, description=__doc__)  # type: ignore[call-overload]
    actions: dict[type, Any] = {Symmetry: symmetry, Conventions: conventions, Export: export}
    with command(args):
        actions[type(args)](args, Rules(args.num_games, args.seed, args.sample))
