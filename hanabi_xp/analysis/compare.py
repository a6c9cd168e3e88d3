"""How often two policies would play differently in the same situations, beside what they lose together."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations
from typing import NamedTuple, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from matplotlib.figure import Figure

from hanabi_xp.analysis import clashes
from hanabi_xp.evaluation.play import Players, Position, Rules, batches, greedy, play_batch, progress, require_numbers
from hanabi_xp.evaluation.policy import LoadedPolicy
from hanabi_xp.evaluation.roster import Roster
from hanabi_xp.evaluation.schema import Seats
from hanabi_xp.game import HanabiEnv
from hanabi_xp.games import page
from hanabi_xp.games.hints import Reply, replies
from hanabi_xp.games.record import Game, Recorder, best_move, final_board

MOST = 3  # misreadings that are told of each pair


class Pair(TypedDict):
    policies: list[int]
    disagreement: float  # the share of turns on which they would play other cards, or only one would play
    any_move: float  # the same, with discards and hints told apart too
    gap: float
    sp: float
    alone: list[float]  # each one's SP
    xp: float
    lives_lost: float  # in a game together
    hints: list[clashes.Hint]
    misreadings: list[clashes.Misreading]


@jax.jit
def differences(logits: Array, others: list[Array], legal: Array, alive: Array, is_play: Array) -> Array:
    """[others, (in plays, in any move, 1, NaNs)], summed over the live games. Tied moves share their chance."""
    apart = greedy(jnp.stack(others), legal) - greedy(logits, legal)
    plays = (abs(apart * is_play).sum(-1) + abs((apart * is_play).sum(-1))) / 2
    moves = abs(apart).sum(-1) / 2
    has_nan = jnp.isnan(jnp.stack(others)).any(-1)
    return jnp.stack([plays, moves, jnp.ones_like(plays), has_nan], 1).sum(-1, where=alive)


def follow(
    env: HanabiEnv, policies: Sequence[LoadedPolicy], leader: int, rules: Rules, games: np.ndarray
) -> np.ndarray:
    """All follow one policy's self-play -> [policies, (in plays, in any move, turns, the leader's points)]."""
    shadows = [Players([policy] * env.num_agents, games, rules.seed) for policy in policies]
    sums = []
    is_play = np.arange(env.num_moves) // env.hand_size == 1

    def compare(turn: int, table: Position, logits: Array, action: Array) -> None:
        others = [team.see(turn, table) for team in shadows]
        sums.append(np.array(differences(logits, others, table.legal[0], table.alive, is_play), float))
        for policy, nans in zip(policies, sums[-1][:, 3], strict=True):
            require_numbers(nans, policy, turn)

    points = play_batch(env, [policies[leader]] * env.num_agents, rules, games, compare, shadows).score.sum()
    return np.column_stack([np.sum(sums, 0)[:, :3], [float(points)] * len(policies)])


class Meeting(NamedTuple):
    points: int
    lives_lost: int
    replies: list[tuple[Reply, clashes.Example]]
    games: dict[str, Game]  # by their names


def meet(env: HanabiEnv, policies: Sequence[LoadedPolicy], pair: Seats, rules: Rules, games: np.ndarray) -> Meeting:
    """The two sit alternately, and behind each seat is a twin of the other."""
    seats = [pair[seat % 2] for seat in range(env.num_agents)]
    twins = Players([policies[pair[1 - seat % 2]] for seat in range(env.num_agents)], games, rules.seed)
    recorder = Recorder(env, games)
    moves = []

    def watch(turn: int, table: Position, logits: Array, action: Array) -> None:
        recorder.note(turn, table, logits, action)
        moves.append(np.array(best_move(twins.see(turn, table), table.legal[0], action)))

    table = play_batch(env, [policies[index] for index in seats], rules, games, watch, [twins])
    found = []
    named = {}
    scores = table.score.tolist()
    for row, meant in enumerate(np.transpose(moves).tolist()):
        game = recorder.game(row, scores[row], with_odds=False)._replace(twins=meant)
        example = clashes.Example(seats=list(pair), deal=game.number, turn=0)
        named[clashes.game_name(example)] = game
        for reply in replies(env, game, seats, partial(lambda meant, _, turn: meant[turn], meant)):
            found.append((reply, example | {"turn": reply.hint_turn + 1}))
    lives = sum(env.max_life_tokens - final_board(env, game).lives for game in named.values())
    return Meeting(int(table.score.sum()), lives, found, named)


def measure(
    env: HanabiEnv, policies: Sequence[LoadedPolicy], rules: Rules, batch_size: int | None
) -> tuple[list[Pair], dict[str, Game]]:
    """-> (pairs, their examples' games). A pair is compared on its own two self-plays, whatever the company."""
    count = rules.num_games
    parts = list(batches(rules.num_games, batch_size))
    pairs = []
    examples: dict[str, Game] = {}
    alone = []  # [leader][follower]
    for leader in range(len(policies)):
        alone.append(np.sum([follow(env, policies, leader, rules, games) for games in parts], 0))
    for one, other in progress(list(combinations(range(len(policies)), 2)), "pairs"):
        plays, moves, turns, points = alone[one][other] + alone[other][one]
        met = [meet(env, policies, pair, rules, games) for pair in [(one, other), (other, one)] for games in parts]
        sp = points / (2 * count)
        xp = sum(meeting.points for meeting in met) / (2 * count)
        lives = sum(meeting.lives_lost for meeting in met) / (2 * count)
        found = [case for meeting in met for case in meeting.replies]
        misreadings = clashes.misreadings(found, 2 * count)
        wanted = {clashes.game_name(misreading["example"]) for misreading in misreadings[:MOST]}
        for meeting in met:
            examples |= {name: game for name, game in meeting.games.items() if name in wanted}
        pairs.append(
            Pair(
                policies=[one, other],
                disagreement=plays / turns,
                any_move=moves / turns,
                gap=sp - xp,
                sp=sp,
                alone=[alone[index][index][3] / count for index in (one, other)],
                xp=xp,
                lives_lost=lives,
                hints=clashes.tally((reply for reply, _ in found), 2 * count),
                misreadings=misreadings,
            )
        )
    return pairs, examples


def correlation(pairs: Sequence[Pair]) -> float | None:
    points = np.array([(pair["disagreement"], pair["gap"]) for pair in pairs])
    return float(np.corrcoef(points.T)[0, 1]) if len(pairs) > 2 and np.ptp(points, 0).all() else None


def summary(pair: Pair) -> list[str]:
    misread = sum(x["lives_lost"] for x in pair["hints"])
    return [
        f"They score {pair['sp']:.2f} alone and {pair['xp']:.2f} together.",
        f"They would play differently on {pair['disagreement']:.1%} of turns.",
        f"Together they lose {pair['lives_lost']:.2f} lives a game, {misread:.2f} of them right after a misread hint.",
    ]


def in_words(pair: Pair, names: Sequence[str]) -> str:
    letters = dict(zip(pair["policies"], "AB", strict=True))
    every = pair["misreadings"]
    told = ["\n    ".join(clashes.in_lines(one, letters)) for one in every[:MOST]]
    told = told or ["Neither often misreads the other's hints."]
    if len(every) > MOST:
        told.append(f"compare.json has {len(every) - MOST} more, which cost less.")
    who = [f"{letter} is {names[index]}." for index, letter in letters.items()]
    return "\n".join([*who, *summary(pair), "", *told, ""])


def as_page(roster: Roster, worst_first: Sequence[Pair], examples: dict[str, Game], size: int) -> str:
    """Every pair's costliest misreading gets its game before any pair's second does, until the page is full."""
    names = roster.short_names
    told = [pair["misreadings"][:MOST] for pair in worst_first]
    wanted = [clashes.game_name(some[rank]["example"]) for rank in range(MOST) for some in told if rank < len(some)]
    kept = list(dict.fromkeys(wanted))[: page.MAX_GAMES]
    pairs = []
    games = []
    alone: dict[int, float] = {}
    for pair, some in zip(worst_first, told, strict=True):
        both = pair["policies"]
        alone |= dict(zip(both, pair["alone"], strict=True))
        links = []
        own = {}
        for one in some:
            example = one["example"]
            name = clashes.game_name(example)
            links.append(
                dict(lines=clashes.in_lines(one, {x: names[x] for x in both}), game=name, turn=example["turn"])
            )
            if name in kept:
                agents = [both.index(example["seats"][seat % 2]) for seat in range(roster.env.num_agents)]
                own[name] = agents, examples[name]
        told_of = dict(title=" with ".join(names[x] for x in both), lines=summary(pair), misreadings=links)
        pairs.append(dict(id=f"{both[0]}-{both[1]}", xp=pair["xp"], gap=pair["gap"], **told_of))
        games += page.replays(roster.env, [roster.policies[x] for x in both], [names[x] for x in both], own, size)
    return page.as_page(roster.env, names=names, alone=alone, pairs=pairs, games=games)


def draw(pairs: Sequence[Pair]) -> Figure:
    figure = Figure((5, 3.6), layout="constrained")
    r = correlation(pairs)
    axes = figure.subplots()
    percents = [100 * pair["disagreement"] for pair in pairs]
    axes.plot(percents, [pair["gap"] for pair in pairs], "o", fillstyle="none")
    axes.set(xlabel="turns on which the two would play differently, %", ylabel="the pair's SP - XP")
    axes.set_title(f"pairs: {len(pairs)}" + (f", correlation {r:.2f}" if r is not None else ""))
    axes.grid(alpha=0.3)
    return figure
