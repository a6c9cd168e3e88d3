"""PPO for Hanabi with a network that sees cards and not colours. It is our own, and not in the paper.

Each card slot is a token, slots share their weights, and no input names a colour. docs/cards.md has a picture.

    python ppo_cards.py --seed 1
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from optax import OptState, Params
from tqdm import tqdm

from hanabi_xp.training import Flags, Observation, Run, copies_left, make_env, open_run, parse_flags, read_obs, say

if TYPE_CHECKING:
    from jaxmarl.environments.hanabi.hanabi import HanabiEnv, State

MINI = dict(num_colors=3, cards_per_rank=(3, 2, 1), hand_size=3, max_info_tokens=4, max_life_tokens=2)


@dataclass(frozen=True)
class Args(Flags, presets={"laptop": {}, "mini": MINI}):
    """Train one seed, by default for a few minutes. The same command again resumes the run."""

    preset: Literal["laptop", "mini"] = "laptop"
    """sets the defaults: laptop is standard Hanabi, and mini is a small game"""
    seed: int = 1
    """seeds the weights, the deals and the moves"""
    total_timesteps: float = 3e6
    """turns to train for, rounded down to whole updates; raise it to train on in a --run-dir"""
    learning_rate: float = 2e-3
    """Adam's step size at the first update"""
    muon: float = 10
    """step the hidden layers by Muon, at this multiple of the learning rate; 0 leaves them to Adam"""
    anneal_lr: bool = True
    """lower the learning rate linearly to zero"""
    num_envs: int = 128
    """games played at once"""
    num_steps: int = 16
    """turns of each game in a rollout"""
    update_epochs: int = 1
    """passes over each rollout"""
    num_minibatches: int = 1
    """gradient steps in an epoch; must divide the number of games"""
    gamma: float = 0.997
    """the discount factor"""
    gae_lambda: float = 0.8
    """lambda of generalised advantage estimation"""
    clip_coef: float = 0.2
    """the clipping range of the probability ratio and of the value"""
    ent_coef: float = 0.15
    """the entropy coefficient at the first update"""
    final_ent_coef: float | None = 0.02
    """it moves linearly to this; None keeps it constant"""
    vf_coef: float = 0.5
    """the weight of the value loss"""
    max_grad_norm: float = 0.5
    """the norm that gradients are clipped to"""
    bomb_weight: float | None = None
    """in training, the share of the score that losing the last life takes back; by default all of it"""
    bomb_warmup: float = 1e6
    """steps over which that share comes in: 0 for the first half of them, then rising linearly"""
    hidden_size: int = 128
    """the width of the trunk"""
    token_size: int = 32
    """the width of a card's token"""
    hint_memory: int = 3
    """how many of the last hints to its hand each card remembers"""
    init_from: str | None = None
    """a policy or run folder whose weights to start from, with no warm-up; {seed} stands for the seed"""

    num_players: int = 2
    """2 to 5"""
    num_colors: int = 5
    """1 to 6"""
    cards_per_rank: tuple[int, ...] = (3, 2, 2, 2, 1)
    """copies of each rank in a colour"""
    hand_size: int | None = None
    """by default 5, or 4 with four or five players"""
    max_info_tokens: int = 8
    """hint tokens"""
    max_life_tokens: int = 3
    """lives; losing the last scores 0"""

    exp_name: str = Path(__file__).stem
    """begins the name of the default run folder and of the wandb group"""
    run_dir: str | None = None
    """by default runs/<group>/seed<seed>, where the group names the settings"""
    save_minutes: float = 10
    """minutes between saves; 0 saves after every update"""
    num_snapshots: int = 0
    """policies to keep, evenly spaced over the run"""
    resume_anyway: bool = False
    """resume although this file was edited since the last save"""
    eval_every: int = 100
    """updates between greedy self-play scores"""
    track: bool = False
    """log to wandb"""
    wandb_project_name: str = "hanabi-xp"
    """the wandb project"""
    wandb_entity: str | None = None
    """the wandb team"""


# The game


class Games(NamedTuple):
    state: State  # JaxMARL's, [games, ...]
    obs: Array  # [games, obs_size], of the seat that is to move


def deal(env: HanabiEnv, key: Array, count: int) -> State:
    decks = env.get_full_deck()[jax.random.bits(key, (count, env.deck_size)).argsort()]
    state = jax.vmap(env.reset_game_from_deck)(decks)
    return jax.tree.map(lambda x: jnp.asarray(x, x.dtype), state)  # Weak types would compile the update twice.


def redeal(env: HanabiEnv, key: Array, state: State) -> State:
    """Replace the finished games. A CPU is fastest dealing a few at a time; a GPU deals the same ones with no loop."""
    size = len(state.terminal)
    few = math.ceil(size / 16)

    def replace_some(loop: tuple[Array, State]) -> tuple[Array, State]:
        key, state = loop
        key, deal_key = jax.random.split(key)
        (index,) = jnp.nonzero(state.terminal, size=few, fill_value=size)
        fresh = deal(env, deal_key, few)
        return key, jax.tree.map(lambda x, new: x.at[index].set(new, mode="drop"), state, fresh)

    if jax.default_backend() == "cpu":  # On a GPU each test of this loop would wait for the host.
        _, state = jax.lax.while_loop(lambda loop: loop[1].terminal.any(), replace_some, (key, state))
        return state
    keys: Array
    _, keys = jax.lax.scan(lambda key, _: tuple(jax.random.split(key)), key, length=16, unroll=True)
    fresh = jax.vmap(lambda key: deal(env, key, few))(keys)
    index = divmod(state.terminal.cumsum() - 1, few)
    return jax.tree.map(lambda x, new: jax.vmap(jnp.where)(state.terminal, new[index], x), state, fresh)


def observe(env: HanabiEnv, state: State, previous: State, action: Array) -> Games:
    def movers_obs(state: State, previous: State, action: Array) -> Array:
        narrow = copy.copy(env)  # JaxMARL observes for the seats in `agent_range`, and one is all that we need.
        narrow.agent_range = state.step[None] % env.num_agents
        return narrow.get_obs(state, previous, action)["agent_0"]

    return Games(state, jax.vmap(movers_obs)(state, previous, action))


@partial(jax.jit, static_argnames=("env", "count"))
def new_games(env: HanabiEnv, key: Array, count: int) -> Games:
    state = jax.lax.optimization_barrier(deal(env, key, count))  # Or the compiler spends seconds folding constants.
    return observe(env, state, state, jnp.zeros(count, int))


def step_games(env: HanabiEnv, games: Games, action: Array, deal_key: Array | None) -> tuple[Games, Array, Array]:
    """Play one turn -> (games, reward, done). With a key, a finished game gives way to a new one."""
    state, reward = jax.vmap(env.step_game)(games.state, games.state.step % env.num_agents, action)
    following = state if deal_key is None else redeal(env, deal_key, state)
    return observe(env, following, games.state, action), reward, state.terminal


def legal_moves(env: HanabiEnv, state: State) -> Array:
    """[games, num_actions], of the acting seat. The others can only pass, which is the last action."""
    of_any_seat = sum(jax.vmap(env.get_legal_moves)(state).values())
    return jnp.greater(of_any_seat, 0).at[:, -1].set(False)


# What a seat knows. These functions take one game, count seats from the observer's, and slots from the oldest card.

SURE = 0.999  # A chance above this is a certainty, but for rounding.


class Memory(NamedTuple):
    hints: Array  # [seats, slots, hint_memory, seats + 1]: whether it was touched by colour, or by rank, and by whom
    fresh: Array  # [seats, slots]: whether the card was touched since its holder last moved
    moves: Array  # [seats, features]: the last round of moves, the newest first


class View(NamedTuple):
    tokens: Array  # [seats, slots, features]
    board: Array  # [features]
    touches: Array  # [other seats, slots, colours + ranks]: which hints touch a card; it only routes the logits
    truth: Array  # [slots, 4], about my own cards; only the critic reads it


def blank_memory(env: HanabiEnv, args: Args, games: int) -> Memory:
    seats = env.num_agents
    return Memory(
        hints=jnp.zeros((games, seats, env.hand_size, args.hint_memory, seats + 1)),
        fresh=jnp.zeros((games, seats, env.hand_size)),
        moves=jnp.zeros((games, seats, 4 + seats + env.num_ranks + env.hand_size)),
    )


def side_by_side(features: dict[str, Any], *shape: int) -> Array:
    """Each feature is [*shape] or [*shape, ...] -> [*shape, all of them]."""
    return jnp.concatenate([jnp.reshape(x, (*shape, -1)) for x in features.values()], -1)


def chances(cards: Array, kinds: dict[str, Any]) -> dict[str, Array]:
    """How likely each slot's card is to be of each kind: cards [seats, slots, colours, ranks] -> [seats, slots, n].

    A kind marks cards, [colours, ranks], or is n such kinds, [colours, ranks, n].
    """
    seats, slots, colors, ranks = cards.shape
    ends = np.cumsum([np.size(kind) // (colors * ranks) for kind in kinds.values()])
    table = side_by_side(kinds, colors * ranks)
    found = jnp.matmul(cards.reshape(seats * slots, -1), table, precision="highest").reshape(seats, slots, -1)
    return dict(zip(kinds, jnp.split(found, ends[:-1], -1), strict=True))


def remember(env: HanabiEnv, memory: Memory, seen: Observation) -> Memory:
    """Take in the last move, which is the only one that an observation shows."""
    seats = env.num_agents
    slots = env.hand_size
    distance = (seen.target * jnp.stack([jnp.roll(seen.actor, offset) for offset in range(1, seats)])).sum(-1)

    # A hint goes to the front of its hand's history.
    by_color_or_rank = seen.touched[:, None] * seen.kind[2:]
    news = jnp.concatenate([by_color_or_rank, jnp.tile(distance, (slots, 1))], -1)
    pushed = jnp.concatenate([jnp.tile(news[:, None], (seats, 1, 1, 1)), memory.hints], 2)[:, :, :-1]
    hints = jnp.where(seen.target[:, None, None, None], pushed, memory.hints)
    # When a card leaves, the newer ones move down a slot, and a card with no history comes in.
    moved_down = jnp.concatenate([hints[:, 1:], jnp.zeros_like(hints[:, :1])], 1)
    hints = jnp.where((seen.actor[:, None] * seen.slot.cumsum())[..., None, None], moved_down, hints)

    fresh = jnp.maximum(memory.fresh * (1 - seen.actor[:, None]), seen.target[:, None] * seen.touched)
    rank = seen.rank + seen.card.sum(0)  # that was hinted, or of the card that left
    move = dict(kind=seen.kind, distance=distance, rank=rank, slot=seen.slot, scored=seen.scored)
    moves = jnp.concatenate([side_by_side(move)[None], memory.moves[:-1]])
    return jax.tree.map(lambda x: x * seen.kind.sum(), Memory(hints, fresh, moves))  # A new game has no last move.


def look(env: HanabiEnv, memory: Memory, seen: Observation, own_hand: Array) -> View:
    """The rules' arithmetic about each card, in terms that hold for any colour."""
    seats, slots, colors, ranks = seen.belief.shape
    rank = np.arange(ranks)
    told = jnp.stack([seen.told_color.sum(-1), seen.told_rank.sum(-1)], -1)  # [seats, slots, 2]

    # What kind each card is, as the game stands. These are [colours, ranks].
    away = rank - (seen.fireworks @ (rank + 1))[:, None]  # from being playable
    played = away < 0
    left = copies_left(env, seen)
    cut_off = ((left == 0) & ~played) @ (rank[:, None] <= rank)  # at or above a card whose copies are all gone
    dead = played | cut_off
    held = seen.hands.sum((0, 1))  # by the others
    hinted = (seen.hands * told[1:].max(-1)[..., None, None]).sum((0, 1))
    public_kinds = dict(
        playable=away == 0,
        dead=dead,
        last_copy=~dead & (left == 1),
        one_away=away == 1,
        two_away=away == 2,
    )
    seen_kinds = dict(
        held=held > 0,
        held_twice=held > 1,
        hinted=hinted > 0,
        hinted_twice=hinted > 1,
        above_a_held_card=jnp.roll(held > 0, 1, -1) & (away > 0),
        below_a_held_card=jnp.roll(held > 0, -1, -1) & ~dead & (rank < ranks - 1),
    )
    faces = dict(color=np.eye(colors).repeat(ranks, 0), rank=np.tile(np.eye(ranks), (colors, 1)))

    # Each slot has three distributions over cards: what I know, what everyone knows, and for my own the truth.
    mine = (seen.belief[0] > 0) * (left - held)
    mine /= jnp.maximum(mine.sum((1, 2), keepdims=True), 1)
    known = chances(jnp.concatenate([mine[None], seen.hands]), public_kinds | seen_kinds | faces)
    public = chances(seen.belief, public_kinds | faces)
    truth = chances(own_hand[None], public_kinds)

    def shared_with_each_card_that_i_see(face: Array) -> Array:
        return jnp.matmul(face.reshape(seats * slots, -1), face[1:].reshape(-1, face.shape[-1]).T, precision="highest")

    tokens = {name: known[name] for name in [*public_kinds, *seen_kinds, "rank"]}
    tokens |= dict(surely_playable=known["playable"] > SURE, surely_dead=known["dead"] > SURE)
    tokens |= {f"publicly_{name}": public[name] for name in [*public_kinds, "rank"]}
    tokens |= dict(
        publicly_surely_playable=public["playable"] > SURE,
        publicly_surely_dead=public["dead"] > SURE,
        open_colors=(public["color"] > 0).mean(-1),
        color_is_public=public["color"].max(-1) > SURE,
        rank_is_public=public["rank"].max(-1) > SURE,
        same_color=shared_with_each_card_that_i_see(known["color"]),
        same_rank=shared_with_each_card_that_i_see(known["rank"]),
        told=told,
        fresh=memory.fresh,
        hints=memory.hints,
    )

    deck = seen.deck.sum()
    needed = (~dead).sum()
    board = dict(  # scaled to near 1
        hint_tokens=seen.hint_tokens,
        lives=seen.lives,
        short_handed=seen.short_handed,
        deck=seen.deck.mean(),
        deck_is_under=deck < np.array([1, 2, 3, 4, 6, 10, 20, 30]),
        moves=memory.moves,
        score=2 * played.mean(),
        played_of_each_rank=2 * played.mean(0),
        needed=2 * needed / (colors * ranks),
        cut_off=2 * cut_off.sum() / colors,
        spare_turns_are_under=deck + seats - needed < np.arange(4),
    )
    truth = {name: truth[name] for name in ("playable", "dead", "last_copy", "one_away")}
    return View(
        tokens=side_by_side(tokens, seats, slots),
        board=side_by_side(board),
        touches=jnp.concatenate([known["color"][1:], known["rank"][1:]], -1) > 0,
        truth=side_by_side(truth, slots),
    )


def perceive(env: HanabiEnv, memory: Memory, obs: Array, own_hand: Array) -> tuple[Memory, View]:
    """For all games."""
    seen = read_obs(env, obs)
    memory = jax.vmap(partial(remember, env))(memory, seen)
    return memory, jax.vmap(partial(look, env))(memory, seen, own_hand)


def movers_view(env: HanabiEnv, memory: Memory, games: Games) -> tuple[Memory, View]:
    """A memory holds only what is public, so in training each mover takes over the last mover's."""
    memory = memory._replace(hints=jnp.roll(memory.hints, -1, 1), fresh=jnp.roll(memory.fresh, -1, 1))
    own_hand = games.state.player_hands[jnp.arange(len(games.obs)), games.state.step % env.num_agents]
    return perceive(env, memory, games.obs, own_hand)


# The network


def dense(x: Array, size: int, name: str, gain: float = 2**0.5) -> Array:
    layer = nn.Dense(size, kernel_init=nn.initializers.orthogonal(gain), name=name)
    return layer(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], size)  # Flat, the gradient needs no transposes.


class Network(nn.Module):
    args: Args

    @nn.compact
    def __call__(self, view: View) -> tuple[Array, Array]:
        """view [rows, ...] -> (logits [rows, num_actions], value [rows])"""
        rows, seats, slots, _ = view.tokens.shape
        width = self.args.hidden_size
        size = self.args.token_size

        place = self.param("place", nn.initializers.zeros, (seats, slots, size))
        hands = [nn.relu(dense(view.tokens[:, seat], size, f"token{seat}") + place[seat]) for seat in range(seats)]
        x = jnp.concatenate([*(hand.reshape(rows, -1) for hand in hands), view.board], -1)
        x = nn.relu(dense(x, width, "embed"))
        x += dense(nn.relu(dense(x, width, "block_in")), width, "block_out", gain=0.5)

        # Each slot scores two moves: discard and play for my own, and a hint of its colour or rank for the others'.
        context = dense(x, seats * size, "context", gain=1).reshape(rows, seats, 1, size)
        hands = [nn.relu(dense(hand, size, f"mix{seat}", gain=1) + context[:, seat]) for seat, hand in enumerate(hands)]
        scores = jnp.stack([dense(hand, 2, f"actor{seat}", gain=0.01) for seat, hand in enumerate(hands)], 1)
        scores += dense(x, seats * slots * 2, "actor", gain=0.01).reshape(rows, seats, slots, 2)
        logits = [scores[:, 0, :, 0], scores[:, 0, :, 1]]
        for kind, touches in enumerate(jnp.split(view.touches, [self.args.num_colors], -1)):
            # A hint's logit is the log-sum-exp over the cards that it touches, so no card is favoured.
            logits.append(nn.logsumexp(jnp.where(touches, scores[:, 1:, :, kind, None], -1e4), 2).reshape(rows, -1))
        logits.append(jnp.zeros((rows, 1)))  # the pass

        x = nn.relu(dense(jnp.concatenate([x, 2 * view.truth.reshape(rows, -1)], -1), 64, "judge"))
        return jnp.concatenate(logits, -1), dense(x, 1, "critic", gain=1)[:, 0]


def forward(args: Args, params: Params, view: View) -> Any:
    return Network(args).apply({"params": params}, view)


def log_policy(logits: Array, legal: Array) -> Array:
    return nn.log_softmax(jnp.where(legal, logits, -1e9))  # With -inf, the entropy would be NaN.


def chosen(log_probs: Array, action: Array) -> Array:
    """By a mask, since the gradient of indexing is a scatter, which a GPU in its deterministic mode runs serially."""
    return jnp.where(action[..., None] == jnp.arange(log_probs.shape[-1]), log_probs, 0).sum(-1)


def make_policy(env: HanabiEnv, args: dict[str, Any]) -> tuple[Callable[[int], Memory], Callable]:
    """One seat's policy, as xp_eval.py asks for it."""
    flags = Args(**args)

    def apply(params: Params, memory: Memory, obs: Array, legal: Array) -> tuple[Memory, Array]:
        no_hand = jnp.zeros((len(obs), env.hand_size, env.num_colors, env.num_ranks))
        memory, view = perceive(env, memory, obs, no_hand)
        logits, _ = forward(flags, params, view)
        return memory, logits

    return partial(blank_memory, env, flags), apply


# PPO


class TrainState(NamedTuple):
    params: Params
    optimiser: OptState
    games: Games
    memory: Memory
    key: Array


class Transition(NamedTuple):
    view: View  # [steps, games, ...]
    legal: Array  # [steps, games, num_actions]
    action: Array  # [steps, games], as are the rest
    log_prob: Array
    value: Array
    reward: Array
    done: Array
    episode: dict[str, Array]  # the game so far, to be logged if it is done


def make_optimiser(args: Args) -> optax.GradientTransformation:
    def axes_for_muon(path: jax.tree_util.KeyPath, weight: Array) -> optax.contrib.MuonDimensionNumbers | None:
        is_head = path[0].key.startswith(("actor", "critic"))
        return optax.contrib.MuonDimensionNumbers() if args.muon and weight.ndim == 2 and not is_head else None

    muon = optax.contrib.muon(
        learning_rate=args.muon * args.learning_rate,
        adam_learning_rate=args.learning_rate,
        beta=0.9,
        eps=1e-5,
        muon_weight_dimension_numbers=partial(jax.tree.map_with_path, axes_for_muon),
    )
    return optax.chain(optax.clip_by_global_norm(args.max_grad_norm), muon)


def init_state(env: HanabiEnv, args: Args) -> TrainState:
    key, params_key, deal_key = jax.random.split(jax.random.PRNGKey(args.seed), 3)
    games = new_games(env, deal_key, args.num_envs)

    @jax.jit
    def init(key: Array, games: Games) -> tuple[Params, OptState, Memory]:
        memory, view = movers_view(env, blank_memory(env, args, args.num_envs), games)
        params = Network(args).init(key, view)["params"]
        return params, make_optimiser(args).init(params), memory

    params, optimiser, memory = init(params_key, games)
    return TrainState(params, optimiser, games, memory, key)


def rollout(env: HanabiEnv, args: Args, state: TrainState) -> tuple[TrainState, Transition]:
    """Only the mover is run, and its value is the team's."""

    def step(state: TrainState, _: None) -> tuple[TrainState, Transition]:
        key, action_key, deal_key = jax.random.split(state.key, 3)
        game = state.games.state
        memory, view = movers_view(env, state.memory, state.games)
        logits, value = forward(args, state.params, view)
        legal = legal_moves(env, game)
        log_probs = log_policy(logits, legal)
        action = jax.random.categorical(action_key, log_probs)
        log_prob = chosen(log_probs, action)
        games, reward, done = step_games(env, state.games, action, deal_key)
        bombed = (action // env.hand_size == 1) & (reward <= 0) & (game.life_tokens.sum(-1) == 1)
        episode = {"return": game.score + reward, "length": game.step + 1, "bombed": bombed}
        transition = Transition(view, legal, action, log_prob, value, reward, done, episode)
        return state._replace(games=games, memory=memory, key=key), transition

    return jax.lax.scan(step, state, length=args.num_steps)


def gae(args: Args, batch: Transition, last_value: Array) -> Array:
    """The advantages, [steps, games]."""
    discount = args.gamma * ~batch.done
    reward = batch.reward
    if args.bomb_weight is not None:  # Only a bomb-out's reward is negative.
        reward = jnp.where(reward < 0, args.bomb_weight * reward, reward)
    delta = reward + discount * jnp.concatenate([batch.value[1:], last_value[None]]) - batch.value

    def step(later_advantage: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        delta, discount = now
        advantage = delta + discount * args.gae_lambda * later_advantage
        return advantage, advantage

    _, advantages = jax.lax.scan(step, jnp.zeros_like(last_value), (delta, discount), reverse=True)
    return advantages


def ppo_loss(params: Params, args: Args, batch: Transition, advantages: Array) -> tuple[Array, dict[str, Array]]:
    """Of one minibatch, in which steps and games are one axis."""
    returns = advantages + batch.value
    advantage = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    logits, value = forward(args, params, batch.view)
    log_probs = log_policy(logits, batch.legal)
    log_ratio = chosen(log_probs, batch.action) - batch.log_prob
    ratio = jnp.exp(log_ratio)
    clipped_ratio = jnp.clip(ratio, 1 - args.clip_coef, 1 + args.clip_coef)
    policy_loss = -jnp.minimum(ratio * advantage, clipped_ratio * advantage).mean()
    entropy = -(jnp.exp(log_probs) * log_probs).sum(-1).mean()

    clipped_value = batch.value + jnp.clip(value - batch.value, -args.clip_coef, args.clip_coef)
    value_loss = 0.5 * jnp.maximum((value - returns) ** 2, (clipped_value - returns) ** 2).mean()

    stats = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}  # logged under losses/
    stats["approx_kl"] = (ratio - 1 - log_ratio).mean()
    stats["clipfrac"] = (ratio != clipped_ratio).mean()
    loss = policy_loss - args.ent_coef * entropy + args.vf_coef * value_loss
    return loss, stats


@partial(jax.jit, static_argnames="env", donate_argnames="state")
def update(env: HanabiEnv, args: Args, state: TrainState) -> tuple[TrainState, dict[str, Array]]:
    """One rollout, its advantages and all epochs."""
    state, batch = rollout(env, args, state)
    _, last_view = movers_view(env, state.memory, state.games)
    _, last_value = forward(args, state.params, last_view)
    advantages = gae(args, batch, last_value)

    def step(learner: tuple[Params, OptState], games: Array) -> tuple[tuple[Params, OptState], dict[str, Array]]:
        params, optimiser = learner
        minibatch = jax.tree.map(lambda x: jax.lax.collapse(x[:, games], 0, 2), (batch, advantages))
        grads, stats = jax.grad(ppo_loss, has_aux=True)(params, args, *minibatch)
        changes, optimiser = make_optimiser(args).update(grads, optimiser, params)
        return (optax.apply_updates(params, changes), optimiser), stats | {"grad_norm": optax.tree.norm(grads)}

    key, shuffle_key = jax.random.split(state.key)
    epochs = jnp.tile(jnp.arange(args.num_envs), (args.update_epochs, 1))
    epochs = jax.random.permutation(shuffle_key, epochs, axis=1, independent=True)
    minibatches = epochs.reshape(args.update_epochs * args.num_minibatches, -1)
    (params, optimiser), stats = jax.lax.scan(step, (state.params, state.optimiser), minibatches)

    metrics = {f"losses/{name}": values.mean() for name, values in stats.items()}
    metrics["losses/explained_variance"] = 1 - advantages.var() / ((advantages + batch.value).var() + 1e-8)
    metrics |= {f"charts/episodic_{name}": x.mean(where=batch.done) for name, x in batch.episode.items()}
    metrics["charts/episodes"] = batch.done.sum()
    kind = batch.action // env.hand_size
    moves = dict(discards=kind == 0, plays=kind == 1, hints=kind > 1)
    metrics |= {f"charts/{name}": made.mean() for name, made in moves.items()}
    metrics["losses/param_norm"] = optax.tree.norm(params)
    return state._replace(params=params, optimiser=optimiser, key=key), metrics


def at_update(args: Args, number: int) -> Args:
    """The schedules: the flags as they stand at an update, counted from 1."""
    remaining = 1 - (number - 1) / args.num_updates
    if args.anneal_lr:
        args = replace(args, learning_rate=args.learning_rate * remaining)
    if args.final_ent_coef is not None:
        args = replace(args, ent_coef=args.final_ent_coef + (args.ent_coef - args.final_ent_coef) * remaining)
    if args.bomb_warmup:
        warmth = min(max(2 * number * args.batch_size / args.bomb_warmup - 1, 0.0), 1.0)
        args = replace(args, bomb_weight=warmth * (1.0 if args.bomb_weight is None else args.bomb_weight))
    return args


# Logging


class Match(NamedTuple):
    games: Games
    memory: Memory
    alive: Array  # [games]; JaxMARL goes on scoring a finished game
    score: Array  # [games]


@partial(jax.jit, static_argnames="env")
def greedy_return(env: HanabiEnv, args: Args, params: Params, games: Games) -> Array:
    """The mean self-play score when every seat takes its likeliest move, as in the paper's evaluation."""

    def step(match: Match) -> Match:
        memory, view = movers_view(env, match.memory, match.games)
        logits, _ = forward(args, params, view)
        action = log_policy(logits, legal_moves(env, match.games.state)).argmax(-1)
        games, reward, done = step_games(env, match.games, action, None)
        return Match(games, memory, match.alive & ~done, match.score + jnp.where(match.alive, reward, 0))

    size = len(games.obs)
    start = Match(games, blank_memory(env, args, size), jnp.ones(size, bool), jnp.zeros(size))
    return jax.lax.while_loop(lambda match: match.alive.any(), step, start).score.mean()


def init_wandb(args: Args, folder: Path, group: str, run_id: str) -> Any:
    import wandb

    tracked = wandb.init(
        entity=args.wandb_entity,
        project=args.wandb_project_name,
        group=group,
        name=f"{group}_seed{args.seed}",
        job_type=Path(__file__).stem,
        config=asdict(args),
        dir=folder,
        id=run_id,
        resume="allow",
    )
    tracked.define_metric("*", step_metric="global_step")  # log(step=...) would drop a resumed run's lines.
    return tracked


def log(args: Args, run: Run, number: int, metrics: dict[str, Array]) -> None:
    """A row for metrics.jsonl and for wandb, and now and then a line of progress."""
    metrics = jax.device_get(metrics)
    if not metrics["charts/episodes"]:  # No game ended in this rollout.
        metrics = {name: x for name, x in metrics.items() if "episodic" not in name}
    row: dict[str, float] = {"global_step": run.step, "charts/SPS": round(run.speed)}
    row |= {name: x.item() for name, x in metrics.items()}
    now = at_update(args, number)
    row |= {"charts/learning_rate": now.learning_rate, "charts/ent_coef": now.ent_coef}
    row["charts/bomb_weight"] = 1.0 if now.bomb_weight is None else now.bomb_weight
    run.write(row)
    if args.track:
        run.wandb.log(row)

    if run.progress_is_due():
        scores = f"score {run.latest.get('charts/episodic_return', 0):.2f}"
        if "charts/greedy_return" in run.latest:
            scores += f", greedy {run.latest['charts/greedy_return']:.2f}"
        left = tqdm.format_interval((args.total_timesteps - run.step) / run.speed)
        say(f"step {run.step:,}: {scores}, {run.speed:,.0f} steps/s, {left} left")


# Training


def training_loop(args: Args, run: Run) -> None:
    env = make_env(args)
    state = run.restore(env, init_state(env, args))
    eval_games = new_games(env, jax.random.PRNGKey(0), args.num_envs)
    train_step = update.lower(env, at_update(args, 1), state).compile()
    evaluate = greedy_return.lower(env, args, state.params, eval_games).compile()

    for number in run.updates():  # from the last save on
        state, metrics = train_step(at_update(args, number), state)  # rollout, advantages, epochs
        if number % args.eval_every == 0 or number == args.num_updates:
            metrics["charts/greedy_return"] = evaluate(args, state.params, eval_games)
        log(args, run, number, metrics)
        run.save_if_due(state)


def main() -> None:
    args = parse_flags(Args)
    with open_run(args, init_wandb) as run:  # the folder, its lock, and the signals that ask to stop
        training_loop(args, run)


if __name__ == "__main__":
    main()
