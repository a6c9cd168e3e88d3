"""JaxMARL's Hanabi: building it, and the layout of an observation."""

import json
import math
import sys
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple
from unittest import mock

import numpy as np

from hanabi_xp.checkpoint import GameSize

if TYPE_CHECKING:
    from jaxmarl.environments.hanabi.hanabi import HanabiEnv, State
else:  # Importing JaxMARL is slow and takes the GPU, so that waits until a game is built.
    HanabiEnv = State = Any

ENGINES = "hle", "jaxmarl"  # whose observations an agent may ask for; they differ only in `belief`
GAME = list(GameSize.__annotations__)  # the flags that describe a game


def standard_game(players: int) -> GameSize:
    return GameSize(
        num_players=players,
        num_colors=5,
        cards_per_rank=[3, 2, 2, 2, 1],
        hand_size=5 if players < 4 else 4,
        max_info_tokens=8,
        max_life_tokens=3,
    )


def differences(game: GameSize, other: GameSize) -> str:
    """Empty if they are the same game."""
    return ", ".join(f"{name} {game.get(name)} and {x}" for name, x in other.items() if x != game.get(name))


def perfect_score(game: GameSize) -> int:
    return game["num_colors"] * len(game["cards_per_rank"])


def make_env(flags: object) -> HanabiEnv:
    """The game that a trainer's flags, or a GameSize, describe. Each is built once, as programs are compiled for it."""
    values = flags if isinstance(flags, Mapping) else vars(flags)
    return build_env(json.dumps({name: values[name] for name in GAME}))


@cache
def build_env(described: str) -> HanabiEnv:
    with mock.patch.multiple(sys, stdout=None, __stdout__=None, stderr=sys.stderr):  # It prints, and resets both.
        from jaxmarl.environments.hanabi.hanabi import HanabiEnv
    game = json.loads(described)
    copies = np.array(game.pop("cards_per_rank"))
    return HanabiEnv(num_agents=game.pop("num_players"), num_ranks=len(copies), num_cards_of_rank=copies, **game)


def size_of(env: HanabiEnv) -> GameSize:
    return GameSize(
        num_players=env.num_agents,
        num_colors=env.num_colors,
        cards_per_rank=env.num_cards_of_rank.tolist(),
        hand_size=env.hand_size,
        max_info_tokens=env.max_info_tokens,
        max_life_tokens=env.max_life_tokens,
    )


class Observation(NamedTuple):
    """What a seat sees, in the vector's order. Seats count from its own, and slots from the oldest card.

    All but `belief` is 0 or 1. A count is that many 1s.
    """

    hands: Any  # [other seats, slots, colours, ranks]
    short_handed: Any  # [seats]: whether its last slot is empty
    deck: Any  # [cards that were not dealt]: a count
    fireworks: Any  # [colours, ranks]: each pile's top card
    hint_tokens: Any  # [max_info_tokens]: a count
    lives: Any  # [max_life_tokens]: a count
    discards: Any  # [colours, cards in a colour]: a count for each rank

    # The last move. On a game's first turn it is all 0.
    actor: Any  # [seats]
    kind: Any  # [4]: play, discard, colour hint, rank hint
    target: Any  # [seats], of a hint, as are the next three
    color: Any  # [colours]
    rank: Any  # [ranks]
    touched: Any  # [slots]
    slot: Any  # [slots], of a play or a discard, as are the next three
    card: Any  # [colours, ranks]
    scored: Any  # [1]
    earned_token: Any  # [1]

    # What everyone knows of each card. In the vector these three stand together for each slot.
    belief: Any  # [seats, slots, colours, ranks]: the copies that are left and that the hints allow, summing to 1
    told_color: Any  # [seats, slots, colours]
    told_rank: Any  # [seats, slots, ranks]


def read_obs(env: HanabiEnv, obs: Any) -> Observation:
    """obs [..., obs_size], of JAX or of numpy. Each field keeps the leading axes, and with numpy is a view."""
    seats = env.num_agents
    slots = env.hand_size
    colors = env.num_colors
    ranks = env.num_ranks
    deck = int(env.deck_size)

    def pieces(x: Any, *shapes: tuple[int, ...]) -> list[Any]:
        ends = np.cumsum([math.prod(shape) for shape in shapes]).tolist()
        places = zip([0, *ends], ends, shapes, strict=False)
        return [x[..., start:end].reshape(*x.shape[:-1], *shape) for start, end, shape in places]

    hands = (seats - 1, slots, colors, ranks), (seats,)
    board = (deck - seats * slots,), (colors, ranks), (env.max_info_tokens,), (env.max_life_tokens,)
    move = (seats,), (4,), (seats,), (colors,), (ranks,), (slots,), (slots,), (colors, ranks), (1,), (1,)
    each_slot = seats, slots, colors * ranks + colors + ranks
    *fields, knowledge = pieces(obs, *hands, *board, (colors, deck // colors), *move, each_slot)
    return Observation(*fields, *pieces(knowledge, (colors, ranks), (colors,), (ranks,)))


def copies_left(env: HanabiEnv, seen: Observation) -> Any:
    """[..., colours, ranks]: the copies of each card that are neither played nor discarded."""
    played = seen.fireworks @ np.tri(env.num_ranks)
    discarded = seen.discards @ np.repeat(np.eye(env.num_ranks), env.num_cards_of_rank, 0)
    return env.num_cards_of_rank - played - discarded


def only_pass(count: int, num_actions: int) -> np.ndarray:
    """The legal moves of a waiting seat, [count, num_actions]. As a constant, it lets the compiler drop the acting."""
    return np.tile(np.arange(num_actions) == num_actions - 1, (count, 1))


def relabelling(env: HanabiEnv, order: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """-> (features, moves), for a player who calls the colour `order[c]` c. The game is symmetric under this.

    That player sees `obs[features]` and `legal[moves]`, and its action `a` is really `moves[a]`.
    """
    features = np.arange(env.obs_size)
    seen = read_obs(env, features)
    for cards in (seen.hands, seen.fireworks, seen.discards, seen.card, seen.belief):
        cards[:] = cards[..., list(order), :]
    moves = np.arange(env.num_moves)
    color_hints = moves[2 * env.hand_size :][: (env.num_agents - 1) * env.num_colors].reshape(-1, env.num_colors)
    for colors in (seen.color, seen.told_color, color_hints):
        colors[:] = colors[..., list(order)]
    return features, moves
