"""ppo_cards.py: what its network is given, what it cannot see, and that training and play agree."""

from dataclasses import asdict, replace
from functools import cache, partial
from itertools import pairwise, product
from types import SimpleNamespace
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hanabi_xp
import ippo_lstm
import ppo_cards as trainer
from hanabi_xp.evaluation import play
from hanabi_xp.game import make_env, relabelling
from hanabi_xp.games.board import decode
from hanabi_xp.training import parse_flags, read_obs
from hanabi_xp.training.greedy import greedy_return
from hanabi_xp.training.identity import describe
from tests.helpers import (
    BATCH,
    BOT,
    CARDS_TINY,
    ROOT,
    assert_refusal,
    assert_same_run,
    edited,
    imported,
    metrics,
    read,
    slow,
)

GAMES = {"tiny": CARDS_TINY} | {str(n): ["--num-players", str(n), "--hidden-size", "16"] for n in range(2, 6)}
every_game = pytest.mark.parametrize("game", ["tiny", "2", *slow("3", "4", "5")])
COUNT = 6  # games at once


def random_weights(module, env, args):
    rng = np.random.default_rng(0)
    shapes = jax.eval_shape(partial(module.init_state, env, args)).params
    return jax.tree.map(lambda x: np.float32(rng.normal(0, 0.12, x.shape)), shapes)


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
    return SimpleNamespace(args=args, env=env, turns=turns, params=random_weights(trainer, env, args))


def slow_memory(env, turns, game):
    """After these turns -> whether each card is fresh, by absolute seat and slot; and the moves, the newest first."""
    seats = env.num_agents
    fresh = [[False] * env.hand_size for _ in range(seats)]
    moves = []
    for number, turn in enumerate(turns):
        actor = number % seats
        kind, value, offset = decode(env, turn.action[game])
        target = (actor + offset) % seats
        cards = turn.state.player_hands[game, target]
        fresh[actor] = [False] * env.hand_size
        if offset:
            rank = value if kind == "rank" else None
            slot, scored = None, False
            for index, held in enumerate(cards):
                fresh[target][index] |= (held[value] if kind == "color" else held[:, value]).any()
        else:
            ((color, rank),) = np.argwhere(cards[value])
            slot, scored = value, kind == "play" and turn.state.fireworks[game, color].sum() == rank
        move = [kind == name for name in ("play", "discard", "color", "rank")]
        move += [offset == other for other in range(1, seats)]
        move += [rank == r for r in range(env.num_ranks)] + [slot == s for s in range(env.hand_size)]
        moves.insert(0, [*move, scored])
    return fresh, (moves + [[0] * (4 + seats + env.num_ranks + env.hand_size)] * seats)[:seats]


def slow_view(env, state, mover, fresh, moves):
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

    def missing(c, r):
        return not dead(c, r) and (c, r) not in held

    def missing_below(c, r):
        return sum(missing(c, lower) for lower in range(r))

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
        lambda c, r: not dead(c, r) and missing_below(c, r) == 0,
        lambda c, r: not dead(c, r) and missing_below(c, r) == 1,
        lambda c, r: not dead(c, r) and held.count((c, r)) == left[c, r],
        lambda c, r: not dead(c, r) and held.count((c, r)) == 1,
        lambda c, r: 0 if dead(c, r) else (ranks[-1] - r) / 2,
    ]

    def chances(view, some_kinds):
        return [sum(chance * kind(*card) for card, chance in view.items()) for kind in some_kinds]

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
        tokens.append([*token, *told(seat, slot), fresh[seat][slot]])

    deck = env.deck_size - state.num_cards_dealt
    needed = sum(not dead(*card) for card in cards)
    board = [*state.info_tokens, *state.life_tokens, *(not actual(seat, slots[-1]) for seat in seats)]
    board += [deck / (env.deck_size - len(seats) * len(slots)), *(deck < x for x in (*range(1, 9), 10, 13, 16, 20, 30))]
    board += [*sum(moves, []), 2 * sum(height) / len(cards), *(2 * np.mean(height > r) for r in ranks)]
    board += [2 * needed / len(cards), 2 * sum(cut_off(*card) for card in cards) / len(colors)]
    board += [deck + len(seats) - needed < spare for spare in (*range(-2, 5), 6, 9)]
    board += [sum(missing(*card) for card in cards) < few for few in (1, 2, 3, 5, 8)]
    board += [len({card for card in held if kinds[0](*card)}) / 2]

    own = [card for slot in slots for card in actual(mover, slot)]
    truth = [x for slot in slots for x in chances(actual(mover, slot), kinds) + marginal(actual(mover, slot), 1, ranks)]
    truth += [own.count(card) > 1 and not dead(*card) for card in own]
    in_the_deck = [card for card in cards if missing(*card) and card not in own]
    truth += [sum(r == rank for _, r in in_the_deck) / 2 for rank in ranks]
    truth += [sum(r == rank and left[c, r] == 1 for c, r in in_the_deck) for rank in ranks]
    return tokens, board, truth


@every_game
def test_the_view_equals_a_slow_version_from_the_state(game):
    it = played(game)
    movers_view = jax.jit(partial(trainer.movers_view, it.env))
    remember = jax.jit(jax.vmap(partial(trainer.remember, it.env)))
    seats = it.env.num_agents
    memories = [jax.tree.map(np.ones_like, trainer.blank_memory(it.env, COUNT))] * seats  # as the last game left them
    tokens = []
    for number, turn in enumerate(it.turns):
        memories = [remember(memory, turn.obs[(seat - number) % seats]) for seat, memory in enumerate(memories)]
        view = jax.device_get(movers_view(memories[number % seats], trainer.Games(turn.state, turn.obs[0])))
        for index in np.flatnonzero(turn.alive)[:3]:
            state = jax.tree.map(lambda x, index=index: x[index], turn.state)
            past = slow_memory(it.env, it.turns[:number], index)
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


def test_a_gpus_one_pass_gives_the_gradient_of_a_cpus_many(monkeypatch):
    it = played("tiny")
    state = trainer.init_state(it.env, it.args)._replace(params=it.params)
    _, batch = jax.jit(partial(trainer.rollout, it.env))(it.args, state)
    advantages = np.float32(np.random.default_rng(0).normal(0.3, 1, batch.value.shape))
    found = []
    for backend, passes in [("cpu", it.args.num_steps), ("gpu", 1)]:
        monkeypatch.setattr(jax, "default_backend", lambda backend=backend: backend)
        grads, stats = jax.jit(partial(trainer.gradient))(it.params, it.args, batch, advantages)
        assert len(stats["entropy"]) == passes
        found.append(np.concatenate([x.ravel() for x in jax.tree.leaves(grads)]))
    np.testing.assert_allclose(*found, rtol=1e-3, atol=1e-4)
    assert abs(found[0]).max() > 0.01


def assert_training_plays_as_the_policy_does(module, it, params):
    """A rollout of several games in a row, whose moves a `make_policy` in each seat then follows in the evaluator."""
    args = replace(it.args, num_envs=COUNT, num_steps=60)
    state = module.init_state(it.env, args)._replace(params=params)

    def redeal(env, key, state):  # The same games begin again, so the evaluator can know their decks.
        return jax.tree.map(lambda new, x: jax.vmap(jnp.where)(state.terminal, new, x), start, state)

    start = state.games.state
    with mock.patch.object(module, "redeal", redeal):
        _, batch = jax.device_get(jax.jit(partial(module.rollout, it.env))(args, state))
    hands = np.reshape(start.player_hands, (COUNT, -1, it.env.num_colors, it.env.num_ranks))
    decks = np.concatenate([hands, start.deck[:, hands.shape[1] :]], 1)
    initial_carry, apply = module.make_policy(it.env, asdict(args))
    policy = SimpleNamespace(params=params, initial_carry=initial_carry, apply=jax.jit(apply), told=False)
    policy.entry, policy.content = SimpleNamespace(path="trainer"), "known"
    steps = np.zeros(COUNT, int)
    for _ in range(2):  # The second game shows that nothing of the first is remembered.
        table = play.open_table(it.env, decks, steps < args.num_steps, True)
        players = play.Players([policy] * it.env.num_agents, steps)
        for turn in range(args.num_steps):
            alive = np.array(table.alive) & (steps < args.num_steps)
            now = np.minimum(steps, args.num_steps - 1), np.arange(COUNT)
            log_probs = module.log_policy(players.see(turn, table), table.legal[0])
            ours = np.array(log_probs)[np.arange(COUNT), batch.action[now]]
            np.testing.assert_allclose(ours[alive], batch.log_prob[now][alive], rtol=1e-3, atol=1e-3)
            table = play.advance(it.env, table, batch.action[now])
            steps += alive
    assert batch.done[:-10].any() and np.abs(batch.view.evidence).max() > 0.5
    return batch


@every_game
def test_training_gives_the_chances_of_the_policy_on_every_turn(game):
    assert_training_plays_as_the_policy_does(trainer, played(game), played(game).params)


def test_a_copy_that_remembers_the_cards_it_sees_never_learns_its_own(tmp_path):
    """It adds a memory. Were a memory handed to the next mover, that would be its own hand."""
    zeros = "        shown=jnp.zeros((*batch, 2, env.hand_size, env.num_ranks)),\n"
    shown = "shown=jnp.stack([seen.hands[0].sum(1), memory.shown[0]]), "  # now, and a turn ago
    changes = [
        ("    evidence: Array  # [slots, colours x ranks]: about", "    shown: Array\n    evidence: Array  # about"),
        ("        evidence=jnp.zeros(", f"{zeros}        evidence=jnp.zeros("),
        ("memory._replace(fresh=fresh,", f"memory._replace({shown}fresh=fresh,"),
        ("        moves=memory.moves,\n", "        moves=memory.moves,\n        shown=memory.shown,\n"),
    ]
    copy = imported(edited("ppo_cards", tmp_path / "peeking.py", *changes))
    it = played("tiny")
    it = SimpleNamespace(env=it.env, args=parse_flags(copy.Args, CARDS_TINY))
    params = random_weights(copy, it.env, it.args)
    assert_training_plays_as_the_policy_does(copy, it, params)

    initial_carry, apply = copy.make_policy(it.env, asdict(it.args))
    policy = SimpleNamespace(params=params, initial_carry=initial_carry, apply=jax.jit(apply), told=False)
    policy.entry, policy.content = SimpleNamespace(path="copy"), "known"
    table, _ = play.deal(it.env, np.uint32(0), np.arange(50), np.ones(50, bool), True)
    decks = np.concatenate([np.reshape(table.state.player_hands, (50, 6, 2, 4)), table.state.deck[:, 6:]], 1)
    logged = greedy_return(it.env, (initial_carry, apply), params, decks)
    assert logged == pytest.approx(play.play(it.env, [policy] * 3, play.Rules(50))["mean"]) and logged > 0


def test_only_the_critic_sees_the_movers_cards():
    it = played("2")
    turn = it.turns[20]

    @jax.jit
    def output(own_hand):
        view = jax.vmap(partial(trainer.look, it.env))(trainer.blank_memory(it.env, COUNT), turn.obs[0], own_hand)
        return trainer.forward(it.args, it.params, view)

    true, other = (output(np.roll(turn.state.player_hands[:, 0], shift, -1)) for shift in (0, 1))
    np.testing.assert_array_equal(true.logits, other.logits)
    np.testing.assert_array_equal(true.evidence, other.evidence)
    assert (true.value != other.value).all()


def test_evidence_moves_with_its_card():
    it = played("2")
    remember = jax.jit(jax.vmap(partial(trainer.remember, it.env)))
    marked = trainer.blank_memory(it.env, COUNT)._replace(evidence=np.tile(np.arange(1.0, 6)[:, None], (COUNT, 1, 25)))
    slots = set()
    for last, turn in pairwise(it.turns[:30]):
        of_mover, of_last_mover = (np.array(remember(marked, obs).evidence[..., 0]) for obs in turn.obs)
        for game in np.flatnonzero(turn.alive):
            gone = last.action[game] % 5 + 1 if last.action[game] < 10 else None
            assert list(of_last_mover[game]) == [*(x for x in range(1, 6) if x != gone), 0][:5]
            assert list(of_mover[game]) == [1, 2, 3, 4, 5]
            slots.add(gone)
    assert len(slots) == 6


@pytest.mark.parametrize("game", ["tiny", "2"])
def test_a_surprise_has_a_mean_of_0_over_the_cards_that_could_be_drawn(game):
    it = played(game)
    env = it.env

    @jax.jit
    def surprises(state, action):
        def with_top_card(place):
            top = state.num_cards_dealt
            before = state.replace(deck=state.deck.at[top].set(state.deck[place]).at[place].set(state.deck[top]))
            return trainer.surprise(env, before, env.step_game(before, state.step % env.num_agents, action)[0])

        return jax.vmap(with_top_card)(jnp.arange(env.deck_size))

    seen = []
    for turn, index in product(it.turns, range(COUNT)):
        state = jax.tree.map(lambda x, index=index: x[index], turn.state)
        if turn.alive[index] and state.num_cards_dealt < env.deck_size:
            seen.append(np.array(surprises(state, turn.action[index]))[state.num_cards_dealt :])
            np.testing.assert_allclose(seen[-1].mean(0), 0, atol=1e-5)
    assert np.concatenate(seen).any(0).sum() >= trainer.SURPRISES - 1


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
        "--belief-coef 0 --muon 0",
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
    first = metrics(tmp_path / "whole")[0]
    assert first["losses/belief_loss"] == pytest.approx(first["losses/prior_loss"], abs=0.01)
    for updates in (50, 200):
        assert run(trainer, *flags, updates * BATCH, "--run-dir", tmp_path / "parts") == 0
    assert_same_run(tmp_path / "parts", tmp_path / "whole")

    child = [*flags, BATCH, "--init-from", tmp_path / "whole", "--run-dir", tmp_path / "child"]
    assert_refusal(run(trainer, *child, "--token-size", 9), "--token-size 6 (now 9)")
    assert run(trainer, *child, "--learning-rate", 0) == 0
    parent, copy = (read(tmp_path / name / "policy.safetensors")[0] for name in ("whole", "child"))
    np.testing.assert_array_equal(copy["params/embed/kernel"], parent["params/embed/kernel"])
    assert all(seating["mean"] > 0 for seating in evaluate(tmp_path / "whole", BOT, "--mixed")["seatings"])


@pytest.mark.parametrize("flags", ["--token-size 0", "--belief-coef -1", "--ent-steps -1"])
def test_an_impossible_flag_is_named(run, flags):
    assert_refusal(run(trainer, *flags.split()), flags.split()[0])


def schedule(flags, name, module=trainer):
    """Over ten updates of 100 steps."""
    args = parse_flags(module.Args, f"--num-envs 20 --num-steps 5 --total-timesteps 1000 {flags}".split())
    return [getattr(module.at_update(args, number), name) for number in range(1, 11)]


def test_a_presets_values_for_a_number_of_players_yield_to_a_flag():
    flags = "--num-players 3 --num-envs 64 --preset strong".split()
    for args in (parse_flags(trainer.Args, flags), trainer.Args(preset="strong", num_players=3, num_envs=64)):
        assert (args.hidden_size, args.num_envs, args.gae_lambda) == (256, 64, 0.9)
    assert trainer.Args(preset="strong").hidden_size == trainer.Args(num_players=3).hidden_size == 128


def test_the_entropy_coefficient_stays_where_it_is_after_ent_steps():
    found = schedule("--ent-coef 0.5 --final-ent-coef 0.1 --ent-steps 400", "ent_coef")
    assert found == pytest.approx([0.5, 0.4, 0.3, 0.2, *[0.1] * 6])


@pytest.mark.parametrize("name", ["learning_rate", "ent_coef", "bomb_weight"])
def test_by_default_the_schedules_are_the_other_trainers(name):
    flags = "--learning-rate 0.01 --ent-coef 0.5 --final-ent-coef 0.1 --bomb-warmup 600 --bomb-weight 0.5"
    assert schedule(flags, name) == schedule(flags, name, ippo_lstm)


@pytest.mark.parametrize(
    ("flags", "agent"),
    [
        ("", "demo/ent0.18_seed5"),
        ("--preset strong", "2p/seed5"),
        ("--preset strong --num-players 3", "3p/seed9"),
        ("--preset strong --num-players 4", "4p/seed5"),
        ("--preset strong --num-players 5", "5p/seed11"),
    ],
)
def test_a_preset_has_the_settings_and_the_folder_of_its_shipped_agents(flags, agent):
    shipped = read(ROOT / f"policies/cards/{agent}.safetensors")[1]
    assert describe(parse_flags(trainer.Args, flags.split())).group == shipped["group"]


@pytest.mark.slow
def test_with_no_flags_it_learns_standard_hanabi(run, tmp_path):
    assert run(trainer, "--seed", 50, "--run-dir", tmp_path) == 0
    last = metrics(tmp_path)[-1]
    assert last["charts/greedy_return"] > 23.2 and last["losses/belief_loss"] < last["losses/prior_loss"] - 0.1


def test_an_agent_tells_its_belief_which_knows_more_than_the_hints_allow():
    agents = [hanabi_xp.load_agent(ROOT / "policies/cards/demo/ent0.18_seed5.safetensors", "jaxmarl") for _ in range(2)]
    env = agents[0].env
    table, _ = play.deal(env, np.uint32(0), np.arange(1), np.ones(1, bool), True)
    believed, public = [], []
    for turn in range(50):
        order = agents[turn % 2], agents[1 - turn % 2]
        views = zip(order, table.obs, table.legal, strict=True)
        move, _ = (agent.act(obs[0], np.flatnonzero(legal[0])) for agent, obs, legal in views)
        hand = np.array(table.state.player_hands[0, turn % 2])
        np.testing.assert_allclose(order[0].belief().sum((1, 2)), 1, atol=1e-5)
        believed.append(np.log((order[0].belief() * hand).sum((1, 2))))
        public.append(np.log((read_obs(env, np.array(table.obs[0][0])).belief[0] * hand).sum((1, 2))))
        table = play.advance(env, table, np.array([move], np.int32))
    assert np.mean(believed) > np.mean(public) + 0.1
