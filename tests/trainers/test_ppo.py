"""The algorithm, against slow numpy and against the plain implementation."""

from dataclasses import asdict, replace
from functools import cache, partial
from types import SimpleNamespace

import jax
import jax.flatten_util
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks import plain
from hanabi_xp.evaluation import policy as xp_policy
from hanabi_xp.evaluation.loader import Loader
from hanabi_xp.training.identity import Progress, as_meta, describe
from hanabi_xp.training.tensors import flatten, probe, save
from tests.helpers import LEARNERS, edited, imported, load, metrics, slow

every_learner = pytest.mark.parametrize("name", LEARNERS)
close = partial(np.testing.assert_allclose, rtol=2e-4, atol=2e-5)


def shaken(params, scale, seed=0):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda x: np.float32(x + rng.normal(0, scale, x.shape)), params)


@pytest.fixture(scope="module")
def played(learner_of):
    """A later rollout in which a game ends, by weights large enough for every input to matter."""

    @cache
    def play(name):
        it = SimpleNamespace(**vars(learner_of(name)))
        state = it.trainer.init_state(it.env, it.args)
        it.rollout = jax.jit(partial(it.trainer.rollout, it.env))
        it.before = state._replace(params=shaken(state.params, 0.15))
        earlier = []
        for _ in range(20):
            it.after, it.batch = jax.device_get(it.rollout(it.args, it.before))
            if it.batch.done[:-2].any() and earlier:
                break
            it.before = it.after
            earlier = [*earlier, it.batch]
        it.earlier = jax.tree.map(lambda *parts: np.concatenate(parts), *earlier)
        assert it.batch.done.any() and (it.batch.turn[0] > 0).any()
        it.params = it.before.params
        it.seat = it.batch.turn % it.args.num_players
        it.acting = it.seat[..., None] == np.arange(it.args.num_players)
        it.advantages = np.float32(np.random.default_rng(0).normal(0.3, 1, it.batch.value.shape))
        it.games = np.array([6, 1, 3, 4])
        it.gradient = jax.jit(it.trainer.minibatch_gradient, static_argnums=1)
        it.apply = jax.jit(lambda params, *inputs: it.network.apply({"params": params}, *inputs))
        return it

    return play


@pytest.mark.parametrize("name", ["lstm", "central", pytest.param("ff", marks=pytest.mark.slow)])
def test_a_gpus_branches_give_the_gradient_of_a_cpus(played, name, monkeypatch):
    it = played(name)
    inputs = it.before.carry, it.batch, it.advantages, it.games
    expected, _ = it.gradient(it.params, it.network, *inputs)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    network = it.trainer.Network(it.env, replace(it.args, games_per_pass=None))
    traced = jax.jit(lambda params, x: it.trainer.minibatch_gradient(params, network, *x)).trace(it.params, inputs)
    assert ("unroll=128" in str(traced.jaxpr)) == (name != "ff")
    grads, stats = traced.lower().compile()(it.params, inputs)
    assert len(stats["entropy"]) == 1  # pass
    jax.tree.map(close, grads, expected)


def test_defaults_are_the_papers():
    table3 = dict(learning_rate=5e-4, num_envs=1024, num_steps=128, total_timesteps=10**10, update_epochs=4)
    table3 |= dict(num_minibatches=4, gamma=0.999, clip_coef=0.2, vf_coef=0.5, max_grad_norm=0.5, anneal_lr=True)
    paper = table3 | dict(ent_coef=0.05, gae_lambda=0.9, hidden_size=512, dtype="float32", hand_size=5)
    for name in LEARNERS:
        assert asdict(load(name)[1]).items() >= paper.items()


def test_initialisation_is_orthogonal(learner_of):
    it = learner_of("central")
    for name, x in flatten(jax.device_get(it.trainer.init_state(it.env, it.args).params)).items():
        if x.ndim == 1:
            assert not x.any()
            continue
        gain = 1 if name.startswith("lstm") else {"actor/kernel": 0.01, "critic/kernel": 1}.get(name, 2**0.5)
        close(np.linalg.svd(np.array(np.hsplit(x, 4 if "lstm" in name else 1)), compute_uv=False), gain)


def test_advantages_equal_the_sum_that_defines_them(played):
    it = played("ff")
    args = replace(it.args, gamma=0.9, gae_lambda=0.7)
    batch = it.batch
    last = it.advantages[0]
    value = np.concatenate([batch.value, last[None]])
    expected = np.zeros(batch.value.shape)
    assert batch.reward.any()
    for start, game, seat in np.ndindex(expected.shape):
        for t in range(start, args.num_steps):
            following = 0 if batch.done[t, game] else value[t + 1, game, seat]
            delta = batch.reward[t, game] + 0.9 * following - value[t, game, seat]
            expected[start, game, seat] += (0.9 * 0.7) ** (t - start) * delta
            if batch.done[t, game]:
                break
    close(it.trainer.gae(args, batch, last), expected)


def test_loss_equals_a_slow_numpy_version(played):
    it = played("ff")
    batch = it.batch
    params = shaken(it.params, 0.05)
    advantage = it.advantages[..., 0]
    returns = it.advantages
    _, logits, values = jax.device_get(it.apply(params, (), batch.obs, batch.turn == 0, it.seat))
    gains = []
    entropies = []
    errors = []
    for step in np.ndindex(batch.turn.shape):
        probs = np.exp(np.float64(logits[step])) * batch.legal[step]
        probs /= probs.sum()
        ratio = probs[batch.action[step]] / np.exp(batch.log_prob[step])
        gains.append(min(ratio, 1.2) * advantage[step] if advantage[step] > 0 else max(ratio, 0.8) * advantage[step])
        entropies.append(-sum(p * np.log(p) for p in probs if p))
        for new, old, target in zip(values[step], batch.value[step], returns[step], strict=True):
            errors.append(max(abs(new - target), abs(min(max(new, old - 0.2), old + 0.2) - target)) ** 2 / 2)
    loss, stats = jax.jit(it.trainer.ppo_loss, static_argnums=1)(params, it.network, (), batch, advantage, returns)
    assert 0.05 < stats["clipfrac"] < 0.95
    close(loss, -np.mean(gains) - 0.05 * np.mean(entropies) + 0.5 * np.mean(errors))


def as_stock_cells(params):
    params = dict(params)
    if lstm := params.pop("lstm", None):
        params |= {f"lstm{layer}": {"cell": plain.stock_cell(lstm, layer)} for layer in range(2)}
    return params


@every_learner
def test_tuned_loss_and_gradients_equal_the_plain_ones(played, name):
    it = played(name)
    batch = it.batch
    params = shaken(it.params, 0.03)
    args = it.args
    players = it.args.num_players
    grads, stats = jax.device_get(it.gradient(params, it.network, it.before.carry, batch, it.advantages, it.games))

    # The next seat sees this one's hand last, where the trainer takes it from the seat before, which sees it first.
    hand = args.hand_size * args.num_colors * len(args.cards_per_rank)
    own = np.stack([batch.obs[:, :, (s + 1) % players, (players - 2) * hand :][..., :hand] for s in range(players)], 2)
    passing = np.arange(it.env.num_moves) == it.env.num_moves - 1
    legal = np.where(it.acting[..., None], batch.legal[:, :, None], passing)
    action = np.where(it.acting, batch.action[..., None], passing.argmax())
    log_prob = it.acting * batch.log_prob[..., None]
    theirs = plain.Batch(plain.Inputs(batch.obs, own, batch.turn == 0), legal, it.acting, action, log_prob, batch.value)
    loss, expected = jax.jit(jax.value_and_grad(plain.loss), static_argnums=1)(
        as_stock_cells(params),
        plain.make_network(name, it.env, args),
        args,
        jax.tree.map(lambda x: x[it.games], it.before.carry),
        *jax.tree.map(lambda x: x[:, it.games], (theirs, it.advantages)),
    )
    close(np.mean(stats["policy_loss"] - 0.05 * stats["entropy"] + 0.5 * stats["value_loss"]), loss)
    assert not batch.legal.all() and all(np.isfinite(x).all() and x.any() for x in jax.tree.leaves(grads))
    jax.tree.map(close, as_stock_cells(grads), expected)


def test_a_waiting_seats_advantage_changes_nothing_in_the_actor_loss(played):
    it = played("ff")

    def actor(advantages):
        grads, stats = it.gradient(shaken(it.params, 0.03), it.network, (), it.batch, advantages, it.games)
        return np.concatenate([stats["policy_loss"], grads["actor"]["kernel"].ravel()])

    noise = 9 * it.advantages[::-1]
    np.testing.assert_array_equal(actor(it.advantages + noise * ~it.acting), actor(it.advantages))
    assert not np.allclose(actor(it.advantages + noise * it.acting), actor(it.advantages))


@pytest.mark.parametrize("name", ["lstm", *slow("local"), "central"])
def test_a_later_update_replays_its_rollout_with_every_ratio_1(played, name):
    """With weights so large that a replay from any other memory shows."""
    it = played(name)
    before = it.before._replace(params=shaken(it.params, 0.3))
    _, stats = it.trainer.update(it.env, replace(it.args, learning_rate=0.0), jax.device_put(before))
    assert abs(stats["losses/approx_kl"]) < 1e-6 and stats["losses/clipfrac"] == 0
    after, batch = jax.device_get(it.rollout(it.args, before))
    for wrong in (after.carry, jax.tree.map(np.zeros_like, after.carry)):
        _, stats = it.gradient(before.params, it.network, wrong, batch, it.advantages, it.games)
        assert stats["approx_kl"].mean() > 1e-4


def test_the_gradient_follows_an_edit_to_the_lstm(tmp_path):
    recurrent = "product(h.astype(kernel.dtype), kernel)"
    rng = np.random.default_rng(0)
    change = recurrent, f"jax.nn.standardize({recurrent}, epsilon=0.1)"
    layers = imported(edited("ippo_lstm", tmp_path / "normalised.py", change)).LSTM("float32")
    carry = [tuple(np.float32(rng.normal(size=(2, 3, 2, 4))))] * 2
    x = np.float32(rng.normal(size=(5, 3, 2, 4)))
    first = rng.random((5, 3)) < 0.2
    flat, unravel = jax.flatten_util.ravel_pytree(jax.jit(layers.init)(jax.random.key(0), carry, x, first))
    loss = jax.jit(lambda flat: (layers.apply(unravel(flat), carry, x, first)[1] * x).sum())
    differences = [(loss(flat + step) - loss(flat - step)) / 6e-3 for step in 3e-3 * np.eye(len(flat))]
    np.testing.assert_allclose(jax.grad(loss)(flat), differences, rtol=0.01, atol=2e-3)
    assert abs(unravel(np.array(differences))["params"]["memory0"]).max() > 0.1


def test_an_update_is_clipped_adam_on_each_minibatch(played):
    it = played("ff")
    args = replace(it.args, max_grad_norm=0.01)
    state, _ = it.trainer.update(it.env, args, jax.device_put(it.before))
    last = it.apply(it.params, (), it.after.games.obs[None], it.seat[:1] < 0, it.seat[:1])[2][0]
    advantages = it.trainer.gae(args, it.batch, last)
    params, unravel = jax.flatten_util.ravel_pytree(it.params)
    order = jax.random.permutation(jax.random.split(it.after.key)[1], np.tile(np.arange(8), (2, 1)), 1, True)
    params = np.array(params)
    mean = 0
    square = 0
    for count, games in enumerate(np.reshape(order, (4, 4)), 1):
        grads, _ = it.gradient(unravel(params), it.network, (), it.batch, advantages, games)
        grad = np.array(jax.flatten_util.ravel_pytree(grads)[0])
        grad *= min(1, 0.01 / np.linalg.norm(grad))
        mean = 0.9 * mean + 0.1 * grad
        square = 0.999 * square + 0.001 * grad**2
        params -= 3e-3 * mean / (1 - 0.9**count) / (np.sqrt(square / (1 - 0.999**count)) + 1e-5)
    close(jax.flatten_util.ravel_pytree(state.params)[0], params)


@every_learner
def test_the_loaded_policy_gives_the_trainers_probabilities_from_a_blank_memory(played, name, tmp_path):
    """Each game and seat is replayed alone from its first turn, so a reset that is early or late shows too."""
    it = played(name)
    initial_carry, apply = it.trainer.make_policy(it.env, asdict(it.args))
    answers = probe(apply, it.params, initial_carry(8), it.batch.obs[:, :, 0], it.batch.legal)
    meta = as_meta(describe(it.args), Progress(step=1, finished=True))
    save(tmp_path / "policy.safetensors", {"params": it.params, "probe": answers}, meta)
    policy = Loader(it.env).load(*xp_policy.find_entries([tmp_path]))

    batch = jax.tree.map(lambda *parts: np.concatenate(parts), it.earlier, it.batch)
    for game in range(it.args.num_envs):
        for t, turn in enumerate(batch.turn[:, game]):
            if turn == 0:
                carry = policy.initial_carry(3)
            legal = batch.legal[t, game]
            carry, logits = policy.apply(policy.params, carry, batch.obs[t, game], np.tile(legal, (3, 1)))
            logits = np.array(logits)[turn % 3]
            close(logits[batch.action[t, game]] - np.logaddexp.reduce(logits[legal]), batch.log_prob[t, game])


def with_other_hand(it, seat):
    """The observations of the games in progress, and of the same games where one seat holds other cards."""
    state = it.after.games.state
    hands = it.after.games.state.player_hands.copy()
    hands[:, seat] = np.roll(hands[:, seat], 1, -1)
    observe = jax.vmap(it.env.get_obs)
    obs = [observe(one, one, np.full(8, it.env.num_moves - 1)) for one in (state, state.replace(player_hands=hands))]
    return [plain.by_seat(it.env, one)[None] for one in obs]


@every_learner
@pytest.mark.parametrize("seat", range(3))
def test_only_the_central_critic_sees_its_own_hand_and_the_public_stream_sees_none(played, name, seat):
    it = played(name)
    inputs = np.zeros((1, 8), bool), np.full((1, 8), seat)
    one, other = (
        jax.device_get(it.apply(it.params, it.after.carry, obs, *inputs)) for obs in with_other_hand(it, seat)
    )
    np.testing.assert_array_equal(one[1], other[1])
    moved = list((one[2] != other[2]).any((0, 1)))
    assert moved == [name == "central" or index != seat for index in range(3)]
    if name in ("local", "central"):
        np.testing.assert_equal(one[0], other[0])


@pytest.mark.parametrize("name", ["ff", "lstm", "central"])
def test_bfloat16_keeps_float32_state_and_nearly_the_same_gradient(played, name):
    it = played(name)
    half = it.trainer.Network(it.env, replace(it.args, dtype="bfloat16"))
    carry, logits, value = jax.eval_shape(
        half.apply, {"params": it.params}, it.before.carry, it.batch.obs, it.seat < 0, it.seat
    )
    grads = [
        it.gradient(it.params, net, it.before.carry, it.batch, it.advantages, it.games)[0] for net in (it.network, half)
    ]
    assert {x.dtype for x in jax.tree.leaves([carry, logits, value, grads])} == {jnp.dtype("float32")}
    exact, rounded = (np.concatenate([np.ravel(x) for x in jax.tree.leaves(one)]) for one in grads)
    assert 0 < np.linalg.norm(exact - rounded) < 0.2 * np.linalg.norm(exact)


@pytest.mark.parametrize("name", ["ff", *slow("lstm", "local", "central")])
def test_every_learner_comes_to_beat_its_untrained_self(played, name):
    """At what takes seconds to learn: scoring on this turn, with no thought for later ones."""
    it = played(name)
    args = replace(it.args, gamma=0.0, bomb_weight=0.0, ent_coef=0.0, learning_rate=0.01)

    def points_a_turn(state):
        rewards = []
        for _ in range(30):
            state, batch = it.rollout(it.args, state)
            rewards.append(np.array(batch.reward) > 0)
        return np.mean(rewards)

    state = it.trainer.init_state(it.env, it.args)
    untrained = points_a_turn(state)
    for _ in range(100):
        state, _ = it.trainer.update(it.env, args, state)
    assert points_a_turn(state) > 1.5 * untrained


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "seeds", "least"),
    [("ff", [1], 6.6), ("lstm", [5, 6, 7, 8], 6.05), ("local", [1], 6.3), ("central", [1], 6.6)],
)
def test_every_learner_learns_the_mini_game(run, name, seeds, least, tmp_path):
    """At an entropy too high to learn, a run scores 5.5. One LSTM seed can come near that, so it has four."""
    scores = []
    for seed in seeds:
        flags = ["--preset", "mini", "--seed", seed, "--run-dir", tmp_path / str(seed)]
        if name == "lstm":
            flags += ["--games-per-pass", 16]  # as in docs/results.md
        assert run(load(name)[0], *LEARNERS[name][1], *flags) == 0
        scores.append(metrics(tmp_path / str(seed))[-1]["charts/greedy_return"])
    assert np.mean(scores) > least


def test_the_learning_rate_anneals_and_greedy_scores_are_logged(trained):
    rows = metrics(trained("ff"))
    close([row["charts/learning_rate"] for row in rows], np.linspace(3e-3, 0, 200, endpoint=False), atol=0)
    assert [row["global_step"] for row in rows if "charts/greedy_return" in row] == [2800, 5600, 8400, 11200]
