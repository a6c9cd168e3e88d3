"""The additions of --preset laptop: card features, the bomb warm-up, and learning from the mover only."""

from dataclasses import replace
from functools import cache, partial
from itertools import product

import jax
import numpy as np
import pytest

import ippo_ff
import mappo_pp_lstm
from hanabi_xp.training import card_features, muon, parse_flags
from tests.helpers import BATCH, BOT, DATA, LEARNERS, TINY, load, metrics, slow, step_without_dealing

GAMES = {"tiny": TINY, "mini": ["--preset", "mini"]} | {str(n): ["--num-players", str(n)] for n in range(2, 6)}
LAPTOP = "--card-features", "--bomb-warmup", "5600"


@cache
def positions(game):
    """-> (env, 8 games as they stood at every third turn), from moves that seldom misplay, so that decks run out."""
    env = ippo_ff.make_env(parse_flags(ippo_ff.Args, GAMES[game]))
    rng = np.random.default_rng(0)
    step = jax.jit(partial(ippo_ff.step_games, env))
    legal = jax.jit(partial(ippo_ff.legal_moves, env))
    games = jax.device_get(ippo_ff.new_games(env, jax.random.PRNGKey(0), 8))
    seen = []
    for key in jax.random.split(jax.random.PRNGKey(1), 90):
        state = games.state
        weights = np.array(legal(games.state), float)
        playable = np.arange(env.num_ranks) == state.fireworks.sum(-1, keepdims=True)
        fits = (state.player_hands[np.arange(8), state.step % env.num_agents] * playable[:, None]).any((2, 3))
        weights[:, env.hand_size : 2 * env.hand_size] *= 5 * fits + 0.02
        games = jax.device_get(step(games, np.array([rng.choice(len(w), p=w / w.sum()) for w in weights]), key)[0])
        seen.append(games)
    return env, jax.tree.map(lambda *parts: np.concatenate(parts), *seen[::3])


def slow_features(env, state, seat):
    """From the game's state, a card at a time."""
    cards = list(product(range(env.num_colors), range(env.num_ranks)))
    slots = range(env.hand_size)
    partners = [(seat + offset) % env.num_agents for offset in range(1, env.num_agents)]
    height = state.fireworks.sum(1)
    discarded = state.discard_pile.sum(0)
    left = {(c, r): env.num_cards_of_rank[r] - discarded[c, r] - (r < height[c]) for c, r in cards}
    unseen = {card: left[card] - sum(state.player_hands[p, s][card] for p in partners for s in slots) for card in cards}

    def belief(player, slot, counts):
        weights = {card: counts[card] * state.card_knowledge[player, slot, i] for i, card in enumerate(cards)}
        return {card: weight / sum(weights.values()) for card, weight in weights.items() if weight}

    def truth(player, slot):
        return {card: 1 for card in cards if state.player_hands[player, slot][card]}

    believed = [belief(seat, s, unseen) for s in slots] + [belief(p, s, left) for p in partners for s in slots]
    kinds = [
        lambda c, r: r == height[c],
        lambda c, r: r < height[c],
        lambda c, r: r >= height[c] and left[c, r] == 1,
        lambda c, r: r == height[c] + 1,
    ]
    views = believed + [truth(p, s) for p in partners for s in slots]
    chances = [sum(chance for card, chance in view.items() if kind(*card)) for kind in kinds for view in views]
    certain = [bool(view) and all(kind(*card) for card in view) for kind in kinds[:2] for view in believed]
    hints = [(0, color) for color in range(env.num_colors)] + [(1, rank) for rank in range(env.num_ranks)]
    touched = [
        [kinds[0](*card) for s in slots for card in truth(p, s) if card[axis] == value]
        for p in partners
        for axis, value in hints
    ]
    return 2 * np.array([*chances, *certain, *(any(one[-1:]) for one in touched), *map(sum, touched)], float)


@pytest.mark.parametrize("game", ["tiny", "2", *slow("mini", "3", "4", "5")])
def test_card_features_equal_a_slow_version_from_the_state(game):
    env, games = positions(game)
    features = np.array(jax.jit(partial(ippo_ff.card_features, env))(games.obs))
    for index, seat in np.ndindex(features.shape[:2]):
        state = jax.tree.map(lambda x, index=index: x[index], games.state)
        np.testing.assert_allclose(features[index, seat], slow_features(env, state, seat), atol=1e-5)
    assert features.any((0, 1)).mean() > 0.85 and not games.state.player_hands.any((3, 4)).all()  # Decks ran out.


def test_without_hint_features_the_others_stay():
    env, games = positions("tiny")
    flags = [*TINY, "--card-features"], [*TINY, "--card-features", "--no-hint-features"]
    seen = jax.jit(partial(ippo_ff.inputs, env))
    whole, part = (seen(parse_flags(ippo_ff.Args, some), games.obs, games.state.step) for some in flags)
    np.testing.assert_array_equal(whole[..., : -2 * 2 * (2 + 4)], part)  # two for each hint to each of two partners


def test_the_entropy_coefficient_falls_linearly_whatever_the_learning_rate_does():
    args = parse_flags(ippo_ff.Args, [*TINY, "--ent-coef", "0.3", "--final-ent-coef", "0.1", "--no-anneal-lr"])
    assert [ippo_ff.at_update(args, n).ent_coef for n in (1, 101, 200)] == pytest.approx([0.3, 0.2, 0.101])
    assert ippo_ff.at_update(parse_flags(ippo_ff.Args, TINY), 101).ent_coef == 0.05


def test_muon_evens_out_a_hidden_layers_step_and_leaves_the_rest_to_adam():
    rng = np.random.default_rng(0)
    layer = dict(kernel=np.float32(rng.normal(size=(9, 4)) * [1, 2, 5, 20]), bias=np.ones(4, np.float32))
    momentum = dict(embed=layer, actor=layer)
    adam = jax.tree.map(np.sign, momentum)
    grad = jax.tree.map(np.zeros_like, momentum)
    steps = jax.tree.map_with_path(partial(ippo_ff.muon, 10), adam, momentum, grad)
    u, _, v = np.linalg.svd(layer["kernel"], full_matrices=False)
    stretch = u.T @ np.array(steps["embed"].pop("kernel")) @ v.T
    assert ((6.5 < stretch.diagonal()) & (stretch.diagonal() < 12.5)).all()
    np.testing.assert_allclose(stretch, np.diag(stretch.diagonal()), atol=0.01)
    np.testing.assert_equal(steps, dict(embed=dict(bias=adam["embed"]["bias"]), actor=adam["actor"]))


def test_with_muon_an_update_moves_a_hidden_layer_by_its_multiple_of_the_learning_rate(learner_of):
    it = learner_of("ff")
    args = replace(it.args, muon=30, update_epochs=1, num_minibatches=1)
    before = jax.device_get(it.trainer.init_state(it.env, args))
    after, _ = it.trainer.update(it.env, args, jax.device_put(before))
    moved = jax.tree.map(lambda new, old: (new - old) / args.learning_rate, after.params, before.params)
    assert 0.65 * 30 < np.linalg.norm(moved["dense0"]["kernel"], 2) < 1.25 * 30  # Adam's is at most the width, 12.
    assert abs(moved["actor"]["kernel"]).max() == pytest.approx(1, abs=0.01)


def test_the_additions_give_what_they_gave_when_policies_were_trained_with_them():
    pinned = np.load(DATA / "765735f" / "additions.npz")
    env = ippo_ff.make_env(parse_flags(ippo_ff.Args, []))
    np.testing.assert_allclose(card_features(env, pinned["obs"]), pinned["features"], atol=1e-6)
    np.testing.assert_allclose(card_features(env, pinned["obs"], False), pinned["without_hints"], atol=1e-6)
    step = muon(10, (jax.tree_util.DictKey("embed"),), pinned["grad"], pinned["momentum"], pinned["grad"])
    np.testing.assert_allclose(step, pinned["step"], atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ff", "central"])
def test_muon_and_the_schedule_reach_the_update(trained, name):
    plain = metrics(trained(name))
    stepped = metrics(trained(name, "--muon", "60"))
    rising = metrics(trained(name, "--final-ent-coef", "10.05"))
    assert rising[-1]["charts/ent_coef"] == pytest.approx(10)
    assert rising[0]["losses/grad_norm"] == plain[0]["losses/grad_norm"]  # The first update has the same coefficient.
    late_entropy = [np.mean([row["losses/entropy"] for row in rows[-40:]]) for rows in (rising, plain)]
    assert late_entropy[0] > late_entropy[1] + 0.2
    # Muon's step grows with its multiple of the learning rate, so the policy moves much further at once.
    early_kl = [np.mean([row["losses/approx_kl"] for row in rows[:5]]) for rows in (stepped, plain)]
    assert early_kl[0] > 5 * early_kl[1]


def test_the_logged_shares_are_those_of_the_games():
    env, games = positions("tiny")
    state = games.state
    rng = np.random.default_rng(0)
    action = np.array([rng.choice(np.flatnonzero(row)) for row in np.array(ippo_ff.legal_moves(env, state))])
    lives = np.arange(5) < rng.integers(1, 3, (len(action), 1))
    state = state.replace(life_tokens=np.float32(lives))

    @jax.jit
    def turn(state):
        before = ippo_ff.observe(env, state, state, action)
        after, reward, done = step_without_dealing(ippo_ff, env, before, action)
        batch = ippo_ff.Transition(before.obs, None, None, state.step, action, None, reward, done, state.score + reward)
        return ippo_ff.rollout_metrics(env, jax.tree.map(lambda x: x[None], batch)), after.state

    logged, after = jax.device_get(turn(state))
    assert 0 < logged["charts/episodic_bombed"] == pytest.approx(after.out_of_lives[after.terminal].mean())
    assert (after.out_of_lives & (state.score == 0)).any() and not after.out_of_lives[after.terminal].all()
    kinds = np.array([env.action_encoding[move][0] for move in action])
    for name in ("plays", "discards", "hints"):
        assert logged[f"charts/{name}"] == pytest.approx(np.mean(kinds == name[0].upper()))


@pytest.mark.parametrize("seat", range(3))
def test_a_seats_own_cards_reach_neither_its_features_nor_the_public_stream(seat):
    env, games = positions("tiny")
    args = parse_flags(mappo_pp_lstm.Args, [*TINY, "--card-features"])
    hands = games.state.player_hands.copy()
    hands[:, seat] = np.roll(hands[:, seat], 1, -1)
    turn = games.state.step
    network = mappo_pp_lstm.Network(env, args)

    @jax.jit
    def features_and_memory(state):
        obs = mappo_pp_lstm.observe(env, state, state, 0 * turn + env.num_moves - 1).obs
        obs = mappo_pp_lstm.inputs(env, args, obs, turn)
        carry = network.initial_carry(len(turn), 3)
        outputs, _ = network.init_with_output(jax.random.key(0), carry, obs[None], turn[None] < 0, turn[None] % 3)
        return obs[..., env.obs_size :], outputs[0]

    one, other = (
        jax.device_get(features_and_memory(games.state.replace(player_hands=x)))
        for x in (games.state.player_hands, hands)
    )
    assert list((one[0] != other[0]).any((0, 2))) == [index != seat for index in range(3)]
    np.testing.assert_equal(one[1], other[1])
    assert all(x.any() for x in jax.tree.leaves(one[1]))


def test_the_warm_up_weighs_only_the_bomb_outs_and_no_reported_score():
    args = parse_flags(ippo_ff.Args, [*TINY, "--bomb-warmup", str(8 * BATCH), "--gamma", "0"])
    schedule = [ippo_ff.at_update(args, number) for number in range(1, 11)]
    assert [now.bomb_weight for now in schedule] == [0, 0, 0, 0, 0.25, 0.5, 0.75, 1, 1, 1]
    reward = np.float32([[1, 0, -7]])
    batch = ippo_ff.Transition(None, np.zeros((1, 3, 1)), *[None] * 4, reward, reward < 0, None)
    assert ippo_ff.gae(schedule[4], batch, batch.value[0]).ravel().tolist() == [1, 0, -1.75]

    env = ippo_ff.make_env(args := parse_flags(ippo_ff.Args, TINY))
    scores = {0.0: [], 1.0: []}
    for weight, rows in scores.items():
        state = ippo_ff.init_state(env, args)
        for _ in range(20):
            state, stats = ippo_ff.update(env, replace(args, learning_rate=0.0, bomb_weight=weight), state)
            rows.append([stats["charts/episodic_return"], stats["losses/value_loss"]])
    np.testing.assert_array_equal(*(np.array(rows)[:, 0] for rows in scores.values()))
    assert not np.allclose(*(np.array(rows)[:, 1] for rows in scores.values()))


def test_mover_only_makes_the_same_moves_and_keeps_the_movers_rows():
    env = ippo_ff.make_env(args := parse_flags(ippo_ff.Args, TINY))
    rollout = jax.jit(partial(ippo_ff.rollout, env))
    state = ippo_ff.init_state(env, args)
    every, mover = (jax.device_get(rollout(replace(args, mover_only=only), state)[1]) for only in (False, True))
    np.testing.assert_array_equal(mover.action, every.action)
    acts = every.turn[..., None] % 3 == np.arange(3)
    np.testing.assert_array_equal(mover.obs.reshape(-1, env.obs_size), every.obs[acts])
    np.testing.assert_allclose(mover.value.ravel(), every.value[acts], atol=1e-5)


@pytest.mark.parametrize(("name", "players"), [("ff", 5), ("lstm", 4), ("central", 2)])
def test_the_preset_gives_an_update_for_any_trainer(name, players):
    trainer, args = load(
        name, ["--preset", "laptop", "--num-players", str(players), "--dtype", "bfloat16", "--muon", "1"]
    )
    env = trainer.make_env(args)
    state = jax.eval_shape(partial(trainer.init_state, env, args))
    after, _ = trainer.update.eval_shape(env, args, state)
    assert jax.tree.map(np.shape, after) == jax.tree.map(np.shape, state) and args.card_features and args.bomb_warmup
    assert len(state.params["actor0" if name == "central" else "embed"]["kernel"]) > env.obs_size


@pytest.mark.parametrize("name", ["ff", *slow(*list(LEARNERS)[1:])])
def test_a_laptop_agent_sits_beside_a_paper_agent_and_a_partner_file(trained, evaluate, name):
    laptop = trained(name, *LAPTOP, *["--mover-only"] * (name == "ff"))
    results = evaluate(laptop, trained("ff"), BOT, "--mixed")
    assert len(results["seatings"]) == 9 and all(seating["mean"] > 0 for seating in results["seatings"][1:])
    laptop_group, paper_group, _ = results["groups"]
    assert laptop_group["settings"]["card_features"] and "card_features" not in paper_group["settings"]
    assert laptop_group["settings"]["card_features"] is True
    assert metrics(laptop)[-1]["losses/entropy"] != metrics(trained(name))[-1]["losses/entropy"]


@pytest.mark.slow
def test_the_preset_learns_standard_hanabi(run, tmp_path):
    assert run(ippo_ff, "--preset", "laptop", "--seed", 50, "--run-dir", tmp_path) == 0
    assert metrics(tmp_path)[-1]["charts/greedy_return"] > 20
