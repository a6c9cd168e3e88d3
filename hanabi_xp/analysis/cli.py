"""What policies do, why two of them fail together, and how they fit people."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import tyro
from matplotlib.figure import Figure

from hanabi_xp.analysis import agreement as prediction
from hanabi_xp.analysis import compare as pairwise
from hanabi_xp.analysis import conventions as replies
from hanabi_xp.analysis import symmetry as meter
from hanabi_xp.analysis.flags import Agreement, Compare, Conventions, Symmetry
from hanabi_xp.checkpoint import FORMAT
from hanabi_xp.errors import UserError, as_script, note, require, require_writable
from hanabi_xp.evaluation.play import batches
from hanabi_xp.evaluation.roster import Roster, find_policies
from hanabi_xp.games import recorded
from hanabi_xp.games.commands import Export, Play, export, play
from hanabi_xp.games.record import Game, final_board
from hanabi_xp.report import files
from hanabi_xp.report.formats import Row
from hanabi_xp.report.style import styled
from hanabi_xp.training.machine import keep_compiled_programs
from xp_eval import PlayFlags


def find(args: PlayFlags, name: str, *others: str) -> Roster:
    """For a command that writes <name>.json and those other files."""
    files.require_own_json(args.out / f"{name}.json", "format", "game", "policies")
    files.require_room(args.out, others)
    return find_policies(args)


def save(args: PlayFlags, roster: Roster, name: str, found: Row, others: Mapping[str, str | Figure]) -> None:
    results = dict(format=FORMAT, **args.rules._asdict(), game=roster.game) | found
    files.write(args.out, others, [f"{name}.png"], {f"{name}.json": results})
    print(f"In {args.out}: {', '.join([f'{name}.json', *others])}")


def compare(args: Compare) -> None:
    roster = find(args, "compare", "compare.txt", "compare.png", "compare.html")
    require(len(roster.entries) > 1, "compare needs two different policies or more: add a PATH")
    pairs, examples = pairwise.measure(roster.env, roster.policies, args.rules, args.batch_size)
    names = roster.short_names
    worst_first = sorted(pairs, key=lambda pair: -pair["gap"])
    texts = [pairwise.in_words(pair, names) for pair in worst_first]
    print("disagreement   gap")
    for pair in worst_first:
        print(f"{pair['disagreement']:<15.3f}{pair['gap']:<8.2f}{' | '.join(names[i] for i in pair['policies'])}")
    print(f"\n{texts[0]}\ncompare.html shows these happen, for every pair.")
    found = dict(policies=roster.described, pairs=pairs, correlation=pairwise.correlation(pairs))
    size = len(next(batches(args.num_games, args.batch_size)))
    others = {"compare.html": pairwise.as_page(roster, worst_first, examples, size), "compare.txt": "\n\n".join(texts)}
    save(args, roster, "compare", found, {**others, "compare.png": pairwise.draw(pairs)})


def agreement(args: Agreement) -> None:
    roster = find(args, "agreement")
    skipped = Counter[str]() if args.skip_unplayable else None
    records = recorded.read(args.games, skipped)
    if records and not args.num_players and not any(entry.meta for entry in roster.entries):
        roster.game = records[0].game  # Partner files play whatever was recorded.
    distinct: dict[object, Game] = {}
    copies = 0
    for record in records:
        if len(distinct) < args.num_games:
            with recorded.skipping(skipped):
                game = recorded.checked(roster.env, roster.game, record)
                copies += distinct.setdefault((*game.deck, *game.actions), game) is not game
    games = list(distinct.values())
    unfinished = sum(not final_board(roster.env, game).over for game in games)
    if copies:
        note(f"{copies:,} games are copies of others, and count once")
    reasons = dict(skipped.most_common()) if skipped else {}
    for reason, number in reasons.items():
        note(f"{number:,} skipped for {reason}", "")
    moves = prediction.count_moves(roster.env, games)
    if not moves:
        way_out = "raise --num-games" if len(games) == args.num_games else "give other --games"
        raise UserError(f"the {len(games)} games that can be played hold no moves: {way_out}")
    *scores, uniform = prediction.measure(roster.env, roster.policies, games, args.batch_size)
    rows: list[Row] = [{**row, **score} for row, score in zip(roster.described, scores, strict=True)]
    whose = " Where people played with agents, only the people's count." if any(one.people for one in games) else ""
    print(f"{moves:,} moves of {len(games):,} games, of which {unfinished:,} are unfinished.{whose}")
    print("accuracy   cross-entropy   over all seats")
    for row in [*rows, dict(uniform, name="a uniform choice among the legal moves")]:
        both = row["cross_entropy"], row["cross_entropy_all_seats"]
        nats = ["infinite" if x is None else f"{x:.3f}" for x in both]
        print(f"{row['accuracy']:<11.3f}{nats[0]:<16}{nats[1]:<17}{row['name']}")
    counts = dict(games=len(games), unfinished=unfinished, moves=moves, skipped=reasons)
    save(args, roster, "agreement", dict(**counts, policies=rows, uniform=uniform), {})


def symmetry(args: Symmetry) -> None:
    roster = find(args, "symmetry", "symmetry.png")
    paths = [entry.path for entry in roster.entries]
    require(roster.game["num_colors"] > 1, f"{paths[0]} plays with one colour, so there is nothing to relabel")
    gaps = meter.seed_gaps(args.results, paths) if args.results else []
    rows: list[Row] = [dict(row) for row in roster.described]
    print("points lost     disagreement   total variation")
    for index, (policy, row) in enumerate(zip(roster.policies, rows, strict=True)):
        row |= meter.measure(roster.env, policy, args.rules, args.batch_size)
        if gaps:
            row["gap"] = gaps[index]
        lost = f"{row['points_lost']:.2f} ± {row['points_lost_sem']:.2f}"
        print(f"{lost:<16}{row['disagreement']:<15.3f}{row['total_variation']:<18.3f}{row['name']}", flush=True)
    trained = [group for group in roster.groups if "ent_coef" in group["settings"]]
    figures = {"symmetry.png": meter.draw(rows, trained)} if trained else {}
    save(args, roster, "symmetry", dict(policies=rows), figures)


def conventions(args: Conventions) -> None:
    roster = find(args, "conventions", "conventions.png")
    counts = [replies.count_replies(roster.env, policy, args.rules, args.batch_size) for policy in roster.policies]
    moves = replies.move_names(roster.env)
    rows = [dict(row, counts=some.tolist()) for row, some in zip(roster.described, counts, strict=True)]
    figure = replies.draw([row["name"] for row in roster.described], moves, counts)
    save(args, roster, "conventions", dict(moves=moves, policies=rows), {"conventions.png": figure})


def main() -> None:
    actions: dict[type, Any] = {Compare: compare, Symmetry: symmetry, Conventions: conventions, Export: export}
    actions |= {Agreement: agreement, Play: play}
    commands: Any = Compare | Symmetry | Conventions | Export | Agreement | Play
    args = tyro.cli(commands, description=__doc__)
    keep_compiled_programs()
    with as_script(f"The moves so far are in {args.out}." if isinstance(args, Play) else ""), styled():
        args.check()
        require_writable("--out", args.out)
        actions[type(args)](args)
