"""ppo_cards.py: what its network is given, what it cannot see, and that training and play agree."""

from dataclasses import asdict, replace
from functools import cache, partial
from itertools import product
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import ppo_cards as trainer
from hanabi_xp.evaluation import play
from hanabi_xp.game import make_env, relabelling
from hanabi_xp.games.board import decode
from hanabi_xp.training import parse_flags
from tests.helpers import BATCH, BOT, CARDS_TINY, assert_refusal, assert_same_run, metrics, read, slow

GAMES = {"tiny": CARDS_TINY} | {str(n): ["--num-players", str(n), "--hidden-size", "16"] for n in range(2, 6)}
every_game = pytest.mark.parametrize("game", ["tiny", "2", *slow("3", "4", "5")])
COUNT = 6  # games at once


@cache
def played(game):
    """Whole games as the evaluator plays them, by moves that seldom misplay, with weights that use every input."""
    args = parse_flags(trainer.Args, GAMES[game])
    env = make_env(args)
    rng = np.random.default_rng(0)
    table, _ = play.deal(env, np.uint32(0), np.arange(COUNT), np.ones(COUNT, bool), True)
    turns = []
    while np.any(table.alive):
        seen = jax.tree.map(np.array, table)
        playable = np.arange(env.num_ranks) == seen.state.fireworks.sum(-1, keepdims=True)
        fits = (seen.state.player_hands[:, len(turns) % env.num_agents] * playable[:, None]).any((2, 3))
        weights = seen.legal[0] + 1e-9
        weights[:, env.hand_size : 2 * env.hand_size] *= 3 * fits + 0.03
        action = np.array([rng.choice(len(row), p=row / row.sum()) for row in weights], np.int32)
        turns.append(SimpleNamespace(**seen._asdict(), action=action))
        table = play.advance(env, table, action)
    shapes = jax.eval_shape(partial(trainer.init_state, env, args)).params
    params = jax.tree.map(lambda x: np.float32(rng.normal(0, 0.2, x.shape)), shapes)
    return SimpleNamespace(args=args, env=env, turns=turns, params=params)


def slow_memory(env, turns, game, depth):
    """After these turns -> each card's (hints, fresh) by absolute seat and slot, and the moves, the newest first."""
    seats = env.num_agents
    hands = [[dict(hints=[], fresh=False) for _ in range(env.hand_size)] for _ in range(seats)]
    moves = []
    for number, turn in enumerate(turns):
        actor = number % seats
        kind, value, offset = decode(env, turn.action[game])
        target = (actor + offset) % seats
        cards = turn.state.player_hands[game, target]
        for card in hands[actor]:
            card["fresh"] = False
        distance = [offset == other for other in range(1, seats)]
        if offset:
            rank = value if kind == "rank" else None
            slot, scored = None, False
            for card, held in zip(hands[target], cards, strict=True):
                touched = (held[value] if kind == "color" else held[:, value]).any()
                card["hints"].insert(0, [touched and kind == "color", touched and kind == "rank", *distance])
                card["fresh"] |= touched
        else:
            ((color, rank),) = np.argwhere(cards[value])
            slot, scored = value, kind == "play" and turn.state.fireworks[game, color].sum() == rank
            hands[actor].pop(value)
            hands[actor].append(dict(hints=[], fresh=False))
        move = [kind == name for name in ("play", "discard", "color", "rank")] + distance
        move += [rank == r for r in range(env.num_ranks)] + [slot == s for s in range(env.hand_size)]
        moves.insert(0, [*move, scored])
    for card in sum(hands, []):
        card["hints"] = (card["hints"] + [[0] * (seats + 1)] * depth)[:depth]
    return hands, (moves + [[0] * (4 + seats + env.num_ranks + env.hand_size)] * seats)[:seats]


def slow_view(env, state, mover, hands, moves):
    """(tokens, board, truth) from the game's state, a card at a time."""
    colors, ranks, slots = range(env.num_colors), range(env.num_ranks), range(env.hand_size)
    cards = list(product(colors, ranks))
    seats = [(mover + offset) % env.num_agents for offset in range(env.num_agents)]
    height = state.fireworks.sum(1)
    left = {(c, r): env.num_cards_of_rank[r] - state.discard_pile[:, c, r].sum() - (r < height[c]) for c, r in cards}

    def actual(seat, slot):
        return {card: 1 for card in cards if state.player_hands[seat, slot][card]}

    def believed(seat, slot, counts):
        weights = {card: counts[card] * state.card_knowledge[seat, slot, index] for index, card in enumerate(cards)}
        return {card: weight / sum(weights.values()) for card, weight in weights.items() if weight}

    def told(seat, slot):
        return [state.colors_revealed[seat, slot].any(), state.ranks_revealed[seat, slot].any()]

    def cut_off(c, r):
        return any(left[c, lower] == 0 for lower in range(int(height[c]), r + 1))

    def dead(c, r):
        return r < height[c] or cut_off(c, r)

    visible = [(seat, slot) for seat in seats[1:] for slot in slots]
    held = [card for place in visible for card in actual(*place)]
    hinted = [card for place in visible for card in actual(*place) if any(told(*place))]
    kinds = [
        lambda c, r: r == height[c],
        dead,
        lambda c, r: not dead(c, r) and left[c, r] == 1,
        lambda c, r: r == height[c] + 1,
        lambda c, r: r == height[c] + 2,
        lambda c, r: held.count((c, r)) > 0,
        lambda c, r: held.count((c, r)) > 1,
        lambda c, r: hinted.count((c, r)) > 0,
        lambda c, r: hinted.count((c, r)) > 1,
        lambda c, r: r > height[c] and (c, r - 1) in held,
        lambda c, r: not dead(c, r) and (c, r + 1) in held,
    ]

    def chances(view, some_kinds):
        return [sum(chance for card, chance in view.items() if kind(*card)) for kind in some_kinds]

    def marginal(view, axis, values):
        return [sum(chance for card, chance in view.items() if card[axis] == value) for value in values]

    tokens = []
    unseen = {card: left[card] - held.count(card) for card in cards}
    for seat, slot in product(seats, slots):
        known = believed(seat, slot, unseen) if seat == mover else actual(seat, slot)
        public = believed(seat, slot, left)
        token = []
        for view, some_kinds in [(known, kinds), (public, kinds[:5])]:
            certain = [bool(view) and all(kind(*card) for card in view) for kind in kinds[:2]]
            token += [*chances(view, some_kinds), *marginal(view, 1, ranks), *certain]
        possible_colors, possible_ranks = ({card[axis] for card in public} for axis in (0, 1))
        token += [len(possible_colors) / env.num_colors, len(possible_colors) == 1, len(possible_ranks) == 1]
        for axis in (0, 1):
            token += [sum(marginal(known, axis, [card[axis] for card in actual(*place)])) for place in visible]
        tokens.append([*token, *told(seat, slot), hands[seat][slot]["fresh"], *sum(hands[seat][slot]["hints"], [])])

    deck = env.deck_size - state.num_cards_dealt
    needed = sum(not dead(*card) for card in cards)
    board = [*state.info_tokens, *state.life_tokens, *(not actual(seat, slots[-1]) for seat in seats)]
    board += [deck / (env.deck_size - len(seats) * len(slots)), *(deck < x for x in (1, 2, 3, 4, 6, 10, 20, 30))]
    board += [*sum(moves, []), 2 * sum(height) / len(cards), *(2 * np.mean(height > r) for r in ranks)]
    board += [2 * needed / len(cards), 2 * sum(cut_off(*card) for card in cards) / len(colors)]
    board += [deck + len(seats) - needed < spare for spare in range(4)]
    return tokens, board, [chances(actual(mover, slot), kinds[:4]) for slot in slots]


@every_game
def test_the_view_equals_a_slow_version_from_the_state(game):
    it = played(game)
    movers_view = jax.jit(partial(trainer.movers_view, it.env))
    memory = jax.tree.map(np.ones_like, trainer.blank_memory(it.env, it.args, COUNT))  # as the last game left it
    tokens = []
    for number, turn in enumerate(it.turns):
        memory, view = jax.device_get(movers_view(memory, trainer.Games(turn.state, turn.obs[0])))
        for index in np.flatnonzero(turn.alive)[:3]:
            state = jax.tree.map(lambda x, index=index: x[index], turn.state)
            past = slow_memory(it.env, it.turns[:number], index, it.args.hint_memory)
            expected = slow_view(it.env, state, number % it.env.num_agents, *past)
            tokens.append(view.tokens[index].reshape(len(expected[0]), -1))
            for ours, theirs in zip((tokens[-1], view.board[index], view.truth[index]), expected, strict=True):
                np.testing.assert_allclose(ours, np.array(theirs, float), atol=1e-5)
    assert np.any(tokens, (0, 1)).all() and not np.any(tokens, 2).all()  # Every feature was on, and a deck ran out.


def movers_logits(it, features=slice(None)):
    """By `make_policy`, with a memory for each seat, through the played games -> [turns, games, num_actions]."""
    initial_carry, apply = trainer.make_policy(it.env, asdict(it.args))
    apply = jax.jit(apply)
    carries = [initial_carry(COUNT)] * it.env.num_agents
    logits = []
    for number, turn in enumerate(it.turns):
        for offset in reversed(range(it.env.num_agents)):
            seat = (number + offset) % it.env.num_agents
            carries[seat], answer = apply(it.params, carries[seat], turn.obs[offset][:, features], turn.legal[offset])
        logits.append(answer)
    return np.array(logits)


@every_game
def test_relabelling_the_colours_relabels_the_policy(game):
    it = played(game)
    features, moves = relabelling(it.env, np.roll(range(it.env.num_colors), 1))
    counted = np.array([turn.legal[0] & turn.alive[:, None] for turn in it.turns])[..., moves]
    logits = movers_logits(it)
    relabelled = movers_logits(it, features)
    np.testing.assert_allclose(relabelled[counted], logits[..., moves][counted], rtol=1e-4, atol=1e-4)
    assert not np.allclose(relabelled[counted], logits[counted], atol=0.1)


@every_game
def test_training_gives_the_logits_of_the_policy_and_only_the_critic_sees_the_movers_cards(game):
    it = played(game)

    @jax.jit
    def act(memory, state, previous, action):
        games = trainer.observe(it.env, state, previous, action)
        memory, view = trainer.movers_view(it.env, memory, games)
        return memory, *trainer.forward(it.args, it.params, view)

    memory = trainer.blank_memory(it.env, it.args, COUNT)
    value_changes = []
    for number, (turn, expected) in enumerate(zip(it.turns, movers_logits(it), strict=True)):
        last = it.turns[max(number - 1, 0)]
        before = memory
        memory, logits, value = jax.device_get(act(before, turn.state, last.state, last.action))
        counted = turn.legal[0] & turn.alive[:, None]
        np.testing.assert_allclose(logits[counted], expected[counted], rtol=1e-4, atol=1e-4)

        hands = turn.state.player_hands.copy()
        mover = number % it.env.num_agents
        hands[:, mover] = np.roll(hands[:, mover], 1, -1)
        other = act(before, turn.state.replace(player_hands=hands), last.state, last.action)
        # A hint shows which of the mover's cards it touched, and so is news about them.
        unhinted = turn.alive & (last.action < 2 * it.env.hand_size)
        np.testing.assert_array_equal(np.array(other[1])[unhinted], logits[unhinted])
        value_changes += list((np.array(other[2]) != value)[unhinted])
    assert np.mean(value_changes) > 0.3


def test_a_later_update_replays_its_rollout_with_every_ratio_1():
    it = played("tiny")
    state = trainer.init_state(it.env, it.args)._replace(params=it.params)
    ended = 0
    for _ in range(8):
        state, stats = trainer.update(it.env, replace(it.args, learning_rate=0.0), jax.device_put(state))
        assert abs(stats["losses/approx_kl"]) < 1e-6 and stats["losses/clipfrac"] == 0
        ended += stats["charts/episodes"]
    assert ended > 8


@pytest.mark.parametrize(
    "flags",
    [
        "--hint-memory 0 --muon 0",
        "--preset mini --num-players 5",
        "--num-colors 1 --cards-per-rank 3 --hand-size 1 --max-info-tokens 1 --max-life-tokens 1 --token-size 1",
    ],
)
def test_any_game_gives_an_update(flags):
    args = parse_flags(trainer.Args, flags.split())
    env = make_env(args)
    state = jax.eval_shape(partial(trainer.init_state, env, args))
    after, _ = trainer.update.eval_shape(env, args, state)
    assert jax.tree.map(np.shape, after) == jax.tree.map(np.shape, state)


def test_it_learns_resumes_starts_from_a_policy_and_is_evaluated(run, evaluate, tmp_path):
    flags = [*CARDS_TINY, "--bomb-weight", 0, "--no-anneal-lr", "--final-ent-coef", "None", "--total-timesteps"]
    assert run(trainer, *flags, 200 * BATCH, "--run-dir", tmp_path / "whole") == 0
    scores = [row.get("charts/episodic_return", 0) for row in metrics(tmp_path / "whole")]
    assert np.mean(scores[-50:]) > 2 * np.mean(scores[:20])
    for updates in (50, 200):
        assert run(trainer, *flags, updates * BATCH, "--run-dir", tmp_path / "parts") == 0
    assert_same_run(tmp_path / "parts", tmp_path / "whole")

    child = [*flags, BATCH, "--init-from", tmp_path / "whole", "--run-dir", tmp_path / "child"]
    assert_refusal(run(trainer, *child, "--token-size", 9), "--token-size 6 (now 9)")
    assert run(trainer, *child, "--learning-rate", 0) == 0
    parent, copy = (read(tmp_path / name / "policy.safetensors")[0] for name in ("whole", "child"))
    np.testing.assert_array_equal(copy["params/embed/kernel"], parent["params/embed/kernel"])
    assert all(seating["mean"] > 0 for seating in evaluate(tmp_path / "whole", BOT, "--mixed")["seatings"])


@pytest.mark.parametrize("flags", ["--token-size 0", "--hint-memory -1"])
def test_an_impossible_flag_is_named(run, flags):
    assert_refusal(run(trainer, *flags.split()), flags.split()[0])


@pytest.mark.slow
def test_with_no_flags_it_learns_standard_hanabi(run, tmp_path):
    assert run(trainer, "--seed", 50, "--run-dir", tmp_path) == 0
    assert metrics(tmp_path)[-1]["charts/greedy_return"] > 22.8
