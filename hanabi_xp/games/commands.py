"""xp_inspect's `export` and `play`."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from hanabi_xp.checkpoint import FORMAT, GameSize, write_json
from hanabi_xp.errors import UserError, require
from hanabi_xp.evaluation.flags import PlayFlags
from hanabi_xp.evaluation.lineup import Lineup
from hanabi_xp.evaluation.play import batches, play_batch
from hanabi_xp.evaluation.policy import LoadedPolicy, find_entries
from hanabi_xp.game import standard_game
from hanabi_xp.games import files, page, server, terminal
from hanabi_xp.games.hanab_live import PRESENT_FOLDER
from hanabi_xp.games.record import record
from hanabi_xp.report import files as users_folder

MAX_EXPORT = 100_000  # games, each a file or two


@dataclass
class Export(PlayFlags):
    """Games in a page, for hanab.live's viewer, and as text. The policies sit in order; one alone plays with itself."""

    num_games: int = 10
    """games to write"""
    out: Path = Path("results/games")
    """the folder for the games, games.html and games.json"""
    worst_of: int | None = None
    """play this many games, and write the worst of them, worst first"""
    text: bool = False
    """write only the transcripts, which any variant of the game has"""


@dataclass
class Play(PlayFlags):
    """Play with a policy, in the terminal or in a browser. Every game in --out has a new deal."""

    num_games: int = 1
    """games to play"""
    out: Path = Path("results/play")
    """the folder for the games"""
    seat: int = 0
    """yours; seat 0 moves first"""
    browser: bool = False
    """serve a page, on which any number of people play any number of games, each with one of the PATHs"""
    host: str = "127.0.0.1"
    """that --browser listens on; by default only this machine can reach it"""
    port: int = 8765
    """0 takes any that is free"""


def unlike_standard(game: GameSize) -> str:
    standard = standard_game(game["num_players"])
    return ", ".join(f"{name} {x}" for name, x in game.items() if x != standard.get(name))


def seat(lineup: Lineup, places: int) -> tuple[list[LoadedPolicy], list[str]]:
    """-> (a policy for each place in the order of the PATHs, their names). One alone takes every place."""
    seated = find_entries(lineup.args.paths)
    if len(seated) not in (1, places):
        way_out = f"give one, such as {seated[0].path}"
        if places > 1:
            way_out += f", or one for each of the {places} seats"
        raise UserError(f"the PATHs hold {len(seated)} policies: {way_out}")
    order = [[entry.player for entry in lineup.entries].index(one.player) for one in seated]
    if len(order) == 1:
        order *= places
    return [lineup.policies[index] for index in order], [lineup.described[index]["name"] for index in order]


def export(args: Export) -> None:
    require(args.num_games <= MAX_EXPORT, f"--num-games can be at most {MAX_EXPORT:,}: --worst-of picks from more")
    lineup = Lineup.find(args)
    game = lineup.game
    rules = args.rules
    if not args.text and (differ := unlike_standard(game)):
        raise UserError(f"hanab.live's format is for standard Hanabi, not {differ}: --text writes transcripts")
    files.require_room(args.out, args.num_games)
    users_folder.require_room(args.out, ["games.html"])
    seats, names = seat(lineup, game["num_players"])
    env = lineup.env
    every_name = [row["name"] for row in lineup.described]
    agents = [every_name.index(name) for name in names]
    names = [f"seat {index}: {name}" for index, name in enumerate(names)]

    numbers = np.arange(args.num_games)
    if args.worst_of:
        rules = rules._replace(num_games=args.worst_of)
        scores = [play_batch(env, seats, rules, games).score for games in batches(args.worst_of, args.batch_size)]
        numbers = np.concatenate(scores)[: args.worst_of].argsort(kind="stable")[: args.num_games]
    parts = (numbers[part[part < len(numbers)]] for part in batches(len(numbers), args.batch_size))
    games = [game for part in parts for game in record(env, seats, rules, part)]

    first_games = {str(index): (agents, played) for index, played in enumerate(games[: page.MAX_GAMES])}
    size = len(next(batches(len(numbers), args.batch_size)))
    html = page.as_page(env, games=page.replays(env, lineup.policies, lineup.short_names, first_games, size))

    # An earlier export's games must not pass for this one's. The check is made again, since playing took a while.
    for path in files.require_room(args.out, args.num_games):
        path.unlink(missing_ok=True)
    users_folder.write(args.out, {"games.html": html})
    listed = []
    for index, played in enumerate(games):
        stem = args.out / f"game_{index:03}"
        path = files.write(env, played, names, stem, args.text)
        sha256 = files.fingerprint(stem)
        listed.append({"file": path.name, "score": played.score, "deal": played.number, "sha256": sha256})
    write_json(args.out / "games.json", dict(format=FORMAT, seed=args.seed, game=game, players=names, games=listed))
    print(f"In {args.out}: {len(games)} games, scoring {np.mean([g.score for g in games]):.2f} on average; games.json")
    print(f"To step through the first {len(first_games)}, open {args.out / 'games.html'}.")
    if not args.text:
        print(f"To watch one on hanab.live, paste its file from {args.out / PRESENT_FOLDER}.")


def play(args: Play) -> None:
    lineup = Lineup.find(args)
    game = lineup.game
    if args.seat not in range(game["num_players"]):
        raise UserError(f"--seat must be from 0 to {game['num_players'] - 1}, not {args.seat}")
    if args.browser:
        return server.serve(lineup, args.seat, args.host, args.port)
    seats, names = seat(lineup, game["num_players"] - 1)
    env = lineup.env
    seats.insert(args.seat, seats[0])  # It follows the game, and the person moves in its place.
    names.insert(args.seat, "you")
    names = [f"seat {index}: {name}" for index, name in enumerate(names)]
    for _ in range(args.num_games):
        number = files.claim_number(args.out)
        stem = args.out / f"game_{number:03}"
        keep = partial(files.write, env, names=names, stem=stem, text_only=bool(unlike_standard(game)))
        transcript, _, for_the_site = files.files_of(stem)
        try:
            finished = terminal.play(env, seats, args.seat, args.rules, number, keep)
        finally:
            if not transcript.stat().st_size:  # No move was made.
                transcript.unlink()
        for path in sorted(args.out.glob(f"{stem.name}.*")):
            print(f"Saved {path}")
        if for_the_site.exists():
            print(f"To watch it on hanab.live, paste {for_the_site}")
        if not finished:
            break
