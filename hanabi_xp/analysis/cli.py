"""What policies do, why two of them fail together, and how they fit people."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import tyro

from hanabi_xp.analysis import agreement as prediction
from hanabi_xp.analysis import compare as pairwise
from hanabi_xp.analysis import conventions as replies
from hanabi_xp.analysis import game_files, recorded, replay, terminal
from hanabi_xp.analysis import symmetry as meter
from hanabi_xp.analysis.flags import Agreement, Compare, Conventions, Export, Play, Symmetry
from hanabi_xp.analysis.hanab_live import PRESENT_FOLDER
from hanabi_xp.checkpoint import GameSize, require_ours, write_json
from hanabi_xp.errors import Refusal, note
from hanabi_xp.evaluation.groups import describe_policies, make_groups, without_repeats
from hanabi_xp.evaluation.loader import Loader
from hanabi_xp.evaluation.options import Games, command
from hanabi_xp.evaluation.play import Rules, batches, play_batch
from hanabi_xp.evaluation.policy import Entry, Policy, common_game, find_entries, make_env
from hanabi_xp.report.tables import Row

if TYPE_CHECKING:
    from jaxmarl.environments.hanabi.hanabi import HanabiEnv

MAX_EXPORT = 100_000  # games, each a file or two


def load(args: Games, entries: list[Entry], game: GameSize) -> tuple[HanabiEnv, list[Policy], list[Row]]:
    """-> (env, the policies, their descriptions)"""
    loader = Loader(make_env(game), args.script, args.trust_source)
    rows = [dict(row) for row in describe_policies(entries, make_groups(entries))]
    return loader.env, [loader.load(entry) for entry in entries], rows


def write(path: Path, contents: dict[str, object]) -> None:
    write_json(path, {"format": 1} | contents)


def compare(args: Compare, rules: Rules) -> None:
    entries = without_repeats(find_entries(args.paths))
    if len(entries) < 2:
        raise Refusal("compare needs two different policies or more: add a PATH")
    game = common_game(entries, args.num_players)
    env, policies, rows = load(args, entries, game)
    pairs = pairwise.measure(env, policies, rules, args.batch_size)
    names = [row["name"] for row in rows]
    found = {"game": game, "policies": rows, "pairs": pairs, "correlation": pairwise.correlation(pairs)}
    write(args.out / "compare.json", rules._asdict() | found)
    worst_first = sorted(pairs, key=lambda pair: -pair["gap"])
    texts = [pairwise.in_words(pair, names) for pair in worst_first]
    (args.out / "compare.txt").write_text("\n\n".join(texts), encoding="utf-8")
    pairwise.draw(args.out / "compare.png", pairs)
    print("disagreement   gap")
    for pair in worst_first:
        print(f"{pair['disagreement']:<15.3f}{pair['gap']:<8.2f}{' | '.join(names[i] for i in pair['policies'])}")
    print(f"\n{texts[0]}\nIn {args.out}: compare.txt, which explains every pair, compare.json and compare.png")


def agreement(args: Agreement, rules: Rules) -> None:
    entries = without_repeats(find_entries(args.paths))
    skipped = Counter[str]() if args.skip_unplayable else None
    records = recorded.read(args.games, skipped)
    game = common_game(entries, args.num_players)
    if records and not args.num_players and not any(entry.meta for entry in entries):
        game = records[0].game  # Partner files play whatever was recorded.
    games: list[replay.Game] = []
    for record in records:
        if len(games) < args.num_games:
            with recorded.skipping(skipped):
                games.append(recorded.checked(make_env(game), game, record))
    reasons = dict(skipped.most_common()) if skipped else {}
    for reason, number in reasons.items():
        note(f"{number:,} skipped for {reason}", "")
    moves = sum(len(one.actions) for one in games)
    if not moves:
        way_out = "raise --num-games" if len(games) == args.num_games else "give other --games"
        raise Refusal(f"the {len(games)} games that can be played hold no moves: {way_out}")
    env, policies, rows = load(args, entries, game)
    *scores, uniform = prediction.measure(env, policies, games, args.batch_size)
    rows = [row | dict(score) for row, score in zip(rows, scores, strict=True)]
    found = {
        "games": len(games),
        "moves": moves,
        "skipped": reasons,
        "game": game,
        "policies": rows,
        "uniform": uniform,
    }
    write(args.out / "agreement.json", found)
    print(f"{moves:,} moves of {len(games):,} games.\naccuracy   cross-entropy")
    for row in [*rows, dict(uniform, name="a uniform choice among the legal moves")]:
        nats = "infinite" if row["cross_entropy"] is None else f"{row['cross_entropy']:.3f}"
        print(f"{row['accuracy']:<11.3f}{nats:<16}{row['name']}")
    print(f"In {args.out}: agreement.json")


def symmetry(args: Symmetry, rules: Rules) -> None:
    entries = without_repeats(find_entries(args.paths))
    game = common_game(entries, args.num_players)
    if game["num_colors"] < 2:
        raise Refusal(f"{entries[0].path} plays with one colour, so there is nothing to relabel")
    gaps = meter.seed_gaps(args.results, [entry.path for entry in entries]) if args.results else []
    env, policies, rows = load(args, entries, game)
    print("points lost     disagreement   total variation")
    for index, (policy, row) in enumerate(zip(policies, rows, strict=True)):
        row |= meter.measure(env, policy, rules, args.batch_size)
        if gaps:
            row["gap"] = gaps[index]
        lost = f"{row['points_lost']:.2f} ± {row['points_lost_sem']:.2f}"
        print(f"{lost:<16}{row['disagreement']:<15.3f}{row['total_variation']:<18.3f}{row['name']}", flush=True)
    meter.draw(args.out / "symmetry.png", rows, make_groups(entries))
    write(args.out / "symmetry.json", rules._asdict() | {"game": game, "policies": rows})
    print(f"In {args.out}: {', '.join(sorted(path.name for path in args.out.glob('symmetry.*')))}")


def conventions(args: Conventions, rules: Rules) -> None:
    entries = without_repeats(find_entries(args.paths))
    game = common_game(entries, args.num_players)
    env, policies, rows = load(args, entries, game)
    counts = [replies.count_replies(env, policy, rules, args.batch_size) for policy in policies]
    moves = replies.move_names(env)
    rows = [r | {"counts": c.tolist()} for r, c in zip(rows, counts, strict=True)]
    write(args.out / "conventions.json", rules._asdict() | {"game": game, "moves": moves, "policies": rows})
    replies.draw(args.out / "conventions.png", [row["name"] for row in rows], moves, counts)
    print(f"In {args.out}: conventions.png, conventions.json")


def unlike_standard(game: GameSize) -> str:
    standard = common_game([], game["num_players"])
    return ", ".join(f"{name} {x}" for name, x in game.items() if x != standard.get(name))


def seat(
    args: Games, seated: Sequence[Entry], game: GameSize, places: int
) -> tuple[HanabiEnv, list[Policy], list[str]]:
    """-> (env, a policy for each place, their names)"""
    if len(seated) not in (1, places):
        way_out = f"give one, such as {seated[0].path}"
        if places > 1:
            way_out += f", or one for each of the {places} seats"
        raise Refusal(f"the PATHs hold {len(seated)} policies: {way_out}")
    entries = {entry.path.resolve(): entry for entry in seated}
    env, policies, rows = load(args, list(entries.values()), game)
    order = [list(entries).index(entry.path.resolve()) for entry in seated]
    if len(order) == 1:
        order *= places
    return env, [policies[index] for index in order], [rows[index]["name"] for index in order]


def export(args: Export, rules: Rules) -> None:
    if args.num_games > MAX_EXPORT:
        raise Refusal(f"--num-games can be at most {MAX_EXPORT:,} in an export: --worst-of picks from more")
    seated = find_entries(args.paths)
    game = common_game(seated, args.num_players)
    if not args.text and (differ := unlike_standard(game)):
        raise Refusal(f"hanab.live's format is for standard Hanabi, not {differ}: --text writes transcripts")
    game_files.require_room(args.out, args.num_games)
    env, seats, names = seat(args, seated, game, game["num_players"])
    names = [f"seat {index}: {name}" for index, name in enumerate(names)]

    numbers = np.arange(args.num_games)
    if args.worst_of:
        rules = rules._replace(num_games=args.worst_of)
        scores = [play_batch(env, seats, rules, games).score for games in batches(args.worst_of, args.batch_size)]
        numbers = np.concatenate(scores)[: args.worst_of].argsort(kind="stable")[: args.num_games]
    parts = (numbers[part[part < len(numbers)]] for part in batches(len(numbers), args.batch_size))
    games = [game for part in parts for game in replay.record(env, seats, rules, part)]

    # An earlier export's games must not pass for this one's. The check is made again, since playing took a while.
    for path in game_files.require_room(args.out, args.num_games):
        path.unlink(missing_ok=True)
    listed = []
    for index, played in enumerate(games):
        stem = args.out / f"game_{index:03}"
        path = replay.write(env, played, names, stem, args.text)
        sha256 = game_files.fingerprint(stem)
        listed.append({"file": path.name, "score": played.score, "deal": played.number, "sha256": sha256})
    write(args.out / "games.json", {"seed": args.seed, "game": game, "players": names, "games": listed})
    print(f"In {args.out}: {len(games)} games, scoring {np.mean([g.score for g in games]):.2f} on average; games.json")
    if not args.text:
        print(f"To watch one on hanab.live, paste its file from {args.out / PRESENT_FOLDER}.")


def play(args: Play, rules: Rules) -> None:
    seated = find_entries(args.paths)
    game = common_game(seated, args.num_players)
    if args.seat not in range(game["num_players"]):
        raise Refusal(f"--seat must be from 0 to {game['num_players'] - 1}, not {args.seat}")
    env, seats, names = seat(args, seated, game, game["num_players"] - 1)
    seats.insert(args.seat, seats[0])  # It follows the game, and the person moves in its place.
    names.insert(args.seat, "you")
    names = [f"seat {index}: {name}" for index, name in enumerate(names)]
    for _ in range(args.num_games):
        number = game_files.claim_number(args.out)
        stem = args.out / f"game_{number:03}"
        keep = partial(replay.write, env, names=names, stem=stem, text_only=bool(unlike_standard(game)))
        transcript, _, for_the_site = game_files.files_of(stem)
        try:
            finished = terminal.play(env, seats, args.seat, rules, number, keep)
        finally:
            if not transcript.stat().st_size:  # No move was made.
                transcript.unlink()
        for path in sorted(args.out.glob(f"{stem.name}.*")):
            print(f"Saved {path}")
        if for_the_site.exists():
            print(f"To watch it on hanab.live, paste {for_the_site}")
        if not finished:
            break


def main() -> None:
    actions: dict[type, Any] = {Compare: compare, Symmetry: symmetry, Conventions: conventions, Export: export}
    actions |= {Agreement: agreement, Play: play}
    commands: Any = Compare | Symmetry | Conventions | Export | Agreement | Play
    args = tyro.cli(commands, description=__doc__)
    if_stopped = f"The moves so far are in {args.out}." if isinstance(args, Play) else ""
    with command(args, if_stopped):
        if not isinstance(args, Export | Play):
            require_ours(args.out / f"{type(args).__name__.lower()}.json", "game", "policies")
        actions[type(args)](args, Rules(args.num_games, args.seed, args.sample))
