"""One HTML file that holds its style, its script and its games, and fetches nothing."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template

from hanabi_xp.evaluation.policy import LoadedPolicy
from hanabi_xp.game import HanabiEnv
from hanabi_xp.games.board import color_names
from hanabi_xp.games.frames import Agents, Frame, annotated, thoughts_of
from hanabi_xp.games.record import Game

MAX_GAMES = 30  # in one page, which keeps it small enough to mail


def as_page(env: HanabiEnv, **data: object) -> str:
    def read(name: str) -> str:
        return Path(__file__).with_name(name).read_text(encoding="utf-8")

    rules = dict(colors=color_names(env.num_colors), ranks=env.num_ranks, copies=env.num_cards_of_rank.tolist())
    rules |= dict(hints=env.max_info_tokens, lives=env.max_life_tokens)
    modules = "".join(read(f"{name}.js") for name in ("table", "replay", "live", "page"))
    script = re.sub(r"(?m)^(export |import .*)", "", modules)  # They become one.
    text = json.dumps(dict(rules=rules, **data), separators=(",", ":")).replace("<", "\\u003c")  # No name ends its tag.
    return Template(read("page.html")).substitute(style=read("page.css"), script=script, data=text)


def replays(
    env: HanabiEnv,
    policies: Sequence[LoadedPolicy],
    names: Sequence[str],
    games: Mapping[str, tuple[Agents, Game]],
    size: int,
) -> list[Frame]:
    """`games` has, by its name in links, each game's seats and moves."""
    found = []
    items = list(games.items())
    for start in range(0, len(items), size):
        part = items[start : start + size]
        thoughts = thoughts_of(env, policies, [seated for _, seated in part], size)
        for index, (name, (agents, game)) in enumerate(part):
            frames = annotated(env, game, agents, names, [[some[index] for some in turn] for turn in thoughts])
            seats = ["you" if agent is None else names[agent] for agent in agents]
            who = f" ({' with '.join(dict.fromkeys(seats))})" if len(set(seats)) > 1 else ""
            title = f"Game {name}: {game.score} points{who}"
            found.append(dict(id=name, title=title, names=names, agents=agents, seats=seats, frames=frames))
    return found
