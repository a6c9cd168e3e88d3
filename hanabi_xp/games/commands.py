"""xp_inspect's `export` and `play`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hanabi_xp.checkpoint import FORMAT, GameSize
from hanabi_xp.errors import UserError, require, require_count
from hanabi_xp.evaluation.play import Rules, batches
from hanabi_xp.evaluation.policy import LoadedPolicy, find_entries
from hanabi_xp.evaluation.roster import Roster, find_policies
from hanabi_xp.game import standard_game
from hanabi_xp.games import files, page, server, terminal
from hanabi_xp.games.hanab_live import PRESENT_FOLDER
from hanabi_xp.games.record import Game, record
from hanabi_xp.report import files as users_folder
from xp_eval import PlayFlags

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
    seed: int | None = None  # type: ignore[assignment]
    """of the deals; by default each --out draws its own and keeps it"""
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


def seat(roster: Roster, places: int) -> tuple[list[LoadedPolicy], list[str]]:
    """-> (a policy for each place in the order of the PATHs, their names). One alone takes every place."""
    seated = find_entries(roster.request.paths)
    if len(seated) not in (1, places):
        way_out = f"give one, such as {seated[0].path}"
        if places > 1:
            way_out += f", or one for each of the {places} seats"
        raise UserError(f"the PATHs hold {len(seated)} policies: {way_out}")
    order = [[entry.player for entry in roster.entries].index(one.player) for one in seated]
    if len(order) == 1:
        order *= places
    return [roster.policies[index] for index in order], [roster.described[index]["name"] for index in order]


def export(args: Export) -> None:
    require(args.num_games <= MAX_EXPORT, f"--num-games can be at most {MAX_EXPORT:,}: --worst-of picks from more")
    if args.worst_of is not None:
        require_count("worst_of", args.worst_of, args.num_games)
    roster = find_policies(args)
    game = roster.game
    if not args.text and (differ := unlike_standard(game)):
        raise UserError(f"hanab.live's format is for standard Hanabi, not {differ}: --text writes transcripts")
    require(not (args.out / files.RECORDS).is_dir(), f"{args.out} holds a study: choose another --out")
    kinds = 1 if args.text else 3
    wanted = [name for index in range(args.num_games) for name in files.names_of(index)]
    users_folder.require_own_json(args.out / "games.json", "format", "players", "games")
    users_folder.require_room(args.out, ["games.html", *wanted])
    seats, names = seat(roster, game["num_players"])
    env = roster.env
    every_name = [row["name"] for row in roster.described]
    agents = [every_name.index(name) for name in names]

    rules = args.rules._replace(num_games=args.worst_of or args.num_games)
    games: list[Game] = []
    for numbers in batches(rules.num_games, args.batch_size):
        games += record(env, seats, rules, numbers, args.worst_of and args.num_games)
        if args.worst_of:
            games = sorted(games, key=lambda played: played.score)[: args.num_games]
    first_games = {str(index): (agents, played) for index, played in enumerate(games[: page.MAX_GAMES])}
    replays = page.replays(env, roster.policies, roster.short_names, first_games, len(numbers))

    def texts() -> Iterator[tuple[str, str]]:
        yield "games.html", page.as_page(env, games=replays)
        for index, played in enumerate(games):
            yield from list(files.texts_of(env, played, names, index).items())[:kinds]

    listed = [
        {"file": files.names_of(index)[0 if args.text else 1], "score": played.score, "deal": played.number}
        for index, played in enumerate(games)
    ]
    players = [f"seat {index}: {name}" for index, name in enumerate(names)]
    listing = dict(format=FORMAT, seed=args.seed, game=game, players=players, games=listed)
    earlier = [name for name in users_folder.ours(args.out) if re.search(r"game_\d+\.", name)]
    users_folder.write(args.out, texts(), earlier, {"games.json": listing})
    print(f"In {args.out}: {len(games)} games, scoring {np.mean([g.score for g in games]):.2f} on average; games.json")
    print(f"To step through the first {len(first_games)}, open {args.out / 'games.html'}.")
    if not args.text:
        print(f"To watch one on hanab.live, paste its file from {args.out / PRESENT_FOLDER}.")


def play(args: Play) -> None:
    roster = find_policies(args)
    game = roster.game
    if args.seat not in range(game["num_players"]):
        raise UserError(f"--seat must be from 0 to {game['num_players'] - 1}, not {args.seat}")
    if args.browser:
        return server.serve(roster, args.out, args.seat, args.seed, args.sample, args.host, args.port)
    seats, names = seat(roster, game["num_players"] - 1)
    env = roster.env
    seats.insert(args.seat, seats[0])  # The person moves in its place.
    names.insert(args.seat, "you")
    rules = Rules(1, files.seed_of(args.out, args.seed), args.sample)

    def keep(played: Game) -> None:
        files.keep(args.out, files.texts_of(env, played, names, played.number, people=[args.seat]))

    for _ in range(args.num_games):
        number = files.claim_number(args.out)
        transcript, _, for_the_site = (args.out / name for name in files.names_of(number))
        try:
            finished = terminal.play(env, seats, args.seat, rules, number, keep)
        finally:
            if not transcript.stat().st_size:  # No move was made.
                transcript.unlink()
        for path in sorted(args.out.glob(f"{transcript.stem}.*")):
            print(f"Saved {path}")
        if for_the_site.exists():
            print(f"To watch it on hanab.live, paste {for_the_site}")
        if not finished:
            break
