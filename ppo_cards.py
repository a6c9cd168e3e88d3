"""PPO for Hanabi with a network that sees cards and not colours. It is our own, and not in the paper.

Each card slot is a token, slots share their weights, and no input names a colour. A seat learns a belief
over its own cards, and the luck of each draw is taken out of the advantages. docs/cards.md has a picture.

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

from hanabi_xp.training import Flags, Run, copies_left, make_env, open_run, parse_flags, read_obs, say

if TYPE_CHECKING:
    from jaxmarl.environments.hanabi.hanabi import HanabiEnv, State

MINI = dict(num_colors=3, cards_per_rank=(3, 2, 1), hand_size=3, max_info_tokens=4, max_life_tokens=2)
STRONG: dict[Any, Any] = dict(total_timesteps=5e7, num_steps=32, learning_rate=1.5e-3, muon=13, bomb_weight=0.5)
STRONG |= dict(gamma=0.999, gae_lambda=0.9, ent_coef=0.13, final_ent_coef=0.05, ent_steps=2e7)
# By the number of players. Three have a run of a GPU's size. Four and five must learn to risk unhinted cards.
STRONG[3] = dict(total_timesteps=1e8, hidden_size=256, num_envs=1024, num_minibatches=4, ent_steps=3e7, bomb_warmup=5e6)
STRONG[4] = dict(final_ent_coef=0.06, bomb_warmup=1.5e7)
STRONG[5] = STRONG[4] | dict(ent_steps=3.5e7)  # With a faster fall, a seed can settle on a convention of its own.
LIMITS = dict(token_size=(1, 2**12), belief_coef=(0, 10**9), ent_steps=(0, 1e18))


@dataclass(frozen=True)
class Args(Flags, presets={"laptop": {}, "mini": MINI, "strong": STRONG}, limits=LIMITS):
    """Train one seed, by default for a few minutes. The same command again resumes the run."""

    preset: Literal["laptop", "mini", "strong"] = "laptop"
    """sets the defaults: laptop is a short run on standard Hanabi, strong a long one, and mini a small game"""
    seed: int = 1
    """seeds the weights, the deals and the moves"""
    total_timesteps: float = 5e6
    """turns to train for, rounded down to whole updates; raise it to train on in a --run-dir"""
    learning_rate: float = 2e-3
    """NAdam's step size at the first update"""
    muon: float = 10
    """step the hidden layers by Muon, at this multiple of the learning rate; 0 leaves them to NAdam"""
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
    """the clipping range of the ratio and of the value; it acts only with more epochs or minibatches"""
    ent_coef: float = 0.18
    """the entropy coefficient at the first update"""
    final_ent_coef: float | None = 0.02
    """it moves linearly to this; None keeps it constant"""
    ent_steps: float = 0
    """it gets there after this many steps, and stays; 0 takes the whole run"""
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
    token_size: int = 24
    """the width of a card's token"""
    belief_coef: float = 0.5
    """the weight of the loss that teaches a seat what hints imply about its own cards; 0 keeps no such belief"""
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


def squash(state: State) -> State:
    """JaxMARL has a row for each discard, and only ever reads their sum. With two rows the game is far faster."""
    total = state.discard_pile[:, 0] + state.discard_pile[:, 1]
    pile = jnp.stack([total, jnp.zeros_like(total)], 1)
    return replace(state, discard_pile=pile, num_cards_discarded=jnp.ones_like(state.num_cards_discarded))


def deal(env: HanabiEnv, key: Array, count: int) -> State:
    decks = env.get_full_deck()[jax.random.bits(key, (count, env.deck_size)).argsort()]
    state = squash(jax.vmap(env.reset_game_from_deck)(decks))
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
    keys = [key]
    for _ in range(15):  # Folding in 0 and 1 gives the two halves of a split, with fewer kernels.
        keys.append(jax.random.fold_in(keys[-1], 0))
    fresh = jax.vmap(lambda key: deal(env, jax.random.fold_in(key, 1), few))(jnp.stack(keys))
    index = divmod(state.terminal.cumsum() - 1, few)
    return jax.tree.map(lambda x, new: jax.vmap(jnp.where)(state.terminal, new[index], x), state, fresh)


def seen_from(env: HanabiEnv, state: State, offsets: range) -> HanabiEnv:
    """For one game. JaxMARL works for the seats in `agent_range`: here, those that many places after the mover."""
    narrow = copy.copy(env)
    narrow.agent_range = (state.step + np.array(offsets)) % env.num_agents
    return narrow


def observe(env: HanabiEnv, state: State, previous: State, action: Array, offsets: range) -> Array:
    """[games, offsets, obs_size]"""
    obs = jax.vmap(lambda one, *last: seen_from(env, one, offsets).get_obs(one, *last))(state, previous, action)
    return jnp.stack([obs[agent] for agent in env.agents[: len(offsets)]], 1)


@partial(jax.jit, static_argnames=("env", "count"))
def new_games(env: HanabiEnv, key: Array, count: int) -> Games:
    state = jax.lax.optimization_barrier(deal(env, key, count))  # Or the compiler spends seconds folding constants.
    return Games(state, observe(env, state, state, jnp.zeros(count, int), range(1))[:, 0])


def surprise(env: HanabiEnv, before: State, after: State) -> Array:
    """How a card that was just drawn differs from the mean of those that it could have been. Its expectation is 0."""
    out = before.fireworks + before.discard_pile.sum(0) + before.player_hands.sum((0, 1))
    undealt = env.num_cards_of_rank - out  # [colours, ranks], as are the rest
    hand = after.player_hands[before.step % env.num_agents]
    drawn = hand[-1] * (after.num_cards_dealt > before.num_cards_dealt)
    held = after.player_hands.sum((0, 1)) - drawn  # Nothing but `drawn` may depend on which card it was.
    rank = np.arange(env.num_ranks)
    away = rank - after.fireworks.sum(-1, keepdims=True)
    missing = (away >= 0) & (held == 0)
    live = (away >= 0) & ~((missing & (undealt == 0)) @ (rank[:, None] <= rank))
    new = live & missing
    missing_below = (1.0 * missing) @ (rank[:, None] < rank)
    kinds = dict(
        live=live,
        playable=live & (away == 0),
        twin_in_my_hand=live & (hand.sum(0) > drawn),
        new=new,
        new_and_playable=new & (away == 0),
        new_and_one_away=new & (away == 1),
        new_with_all_below_at_hand=new & (missing_below == 0),
        new_with_one_below_missing=new & (missing_below == 1),
        new_last_copy=new & (undealt == 1),
        new_top_rank=new & (rank == rank[-1]),
        new_ranks_above=new * rank[::-1] / 2,
        new_distance=new * away / 2,
    )
    expected = drawn.sum() * undealt / jnp.maximum(undealt.sum(), 1)
    return jnp.matmul((drawn - expected).ravel(), side_by_side(kinds, drawn.size), precision="highest")


def legal_moves(env: HanabiEnv, state: State) -> Array:
    """[games, num_actions], of the mover. The others can only pass, which is the last action."""
    return jax.vmap(lambda one: seen_from(env, one, range(1)).get_legal_moves(one))(state)["agent_0"] > 0


# What a seat knows. These functions take one game, count seats from the observer's, and slots from the oldest card.

SURPRISES = 12
SURE = 0.999  # A chance above this is a certainty, but for rounding.


class Memory(NamedTuple):
    """One seat's. No other seat reads it, so it may hold anything that this seat has seen."""

    fresh: Array  # [seats, slots]: whether the card was touched since its holder last moved
    moves: Array  # [seats, features]: the last round of moves, the newest first
    evidence: Array  # [slots, colours x ranks]: about my own cards, a log-likelihood that the network writes


class View(NamedTuple):
    tokens: Array  # [seats, slots, features]
    board: Array  # [features]
    touches: Array  # [other seats, slots, colours + ranks]: which hints touch a card; it only routes the logits
    believed: Array  # [slots, kinds]: the chances of my own cards, by my belief
    copies: Array  # [slots, colours x ranks]: those that the hints allow and that I cannot see
    evidence: Array  # as in Memory
    kinds: Array  # [kinds, colours x ranks]
    truth: Array  # [features], about my own cards; only the critic reads it
    own_hand: Array  # [slots, colours x ranks]; only the loss reads it


def blank_memory(env: HanabiEnv, *batch: int) -> Memory:
    seats = env.num_agents
    return Memory(
        fresh=jnp.zeros((*batch, seats, env.hand_size)),
        moves=jnp.zeros((*batch, seats, 4 + seats + env.num_ranks + env.hand_size)),
        evidence=jnp.zeros((*batch, env.hand_size, env.num_colors * env.num_ranks)),
    )


def side_by_side(features: dict[str, Any], *shape: int) -> Array:
    """Each feature is [*shape] or [*shape, ...] -> [*shape, all of them]."""
    return jnp.concatenate([jnp.reshape(x, (*shape, -1)) for x in features.values()], -1)


def chances(cards: Array, kinds: dict[str, Any]) -> dict[str, Array]:
    """How likely each slot's card is to be of each kind: cards [hands, slots, colours, ranks] -> [hands, slots, n].

    A kind marks cards, [colours, ranks], or is n such kinds, [colours, ranks, n].
    """
    hands, slots, colors, ranks = cards.shape
    ends = np.cumsum([np.size(kind) // (colors * ranks) for kind in kinds.values()])
    table = side_by_side(kinds, colors * ranks)
    found = jnp.matmul(cards.reshape(hands * slots, -1), table, precision="highest").reshape(hands, slots, -1)
    return dict(zip(kinds, jnp.split(found, ends[:-1], -1), strict=True))


def remember(env: HanabiEnv, memory: Memory, obs: Array) -> Memory:
    """Every seat does this on every turn, with its own observation, which shows only the last move."""
    seen = read_obs(env, obs)
    memory = jax.tree.map(lambda x: x * seen.kind.sum(), memory)  # With no last move, a new game begins: forget.
    fresh = jnp.maximum(memory.fresh * (1 - seen.actor[:, None]), seen.target[:, None] * seen.touched)

    distance = (seen.target * jnp.stack([jnp.roll(seen.actor, offset) for offset in range(1, env.num_agents)])).sum(-1)
    rank = seen.rank + seen.card.sum(0)  # that was hinted, or of the card that left
    move = dict(kind=seen.kind, distance=distance, rank=rank, slot=seen.slot, scored=seen.scored)
    moves = jnp.concatenate([side_by_side(move)[None], memory.moves[:-1]])

    # When a card of mine leaves, the newer ones move down a slot, and a card with no evidence comes in.
    moved_down = jnp.pad(memory.evidence[1:], [(0, 1), (0, 0)])
    evidence = jnp.where(seen.actor[0] * (seen.slot @ np.tri(env.hand_size).T)[:, None], moved_down, memory.evidence)
    return memory._replace(fresh=fresh, moves=moves, evidence=evidence)


def weigh(copies: Array, evidence: Array) -> Array:
    """A belief, [..., cards]: the copies that a card may be, weighted by the evidence. An empty slot has none."""
    weights = copies * jnp.exp(evidence.clip(-30, 30))
    return weights / jnp.maximum(weights.sum(-1, keepdims=True), 1e-20)


def look(env: HanabiEnv, memory: Memory, obs: Array, own_hand: Array) -> View:
    """The rules' arithmetic about each card, in terms that hold for any colour."""
    seen = read_obs(env, obs)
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
    missing = ~dead & (held == 0)
    missing_below = (1.0 * missing) @ (rank[:, None] < rank)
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
        all_below_at_hand=~dead & (missing_below == 0),
        one_below_missing=~dead & (missing_below == 1),
        every_copy_held=~dead & (held == left),
        one_copy_held=~dead & (held == 1),
        ranks_above=~dead * rank[::-1] / 2,
    )
    kinds = public_kinds | seen_kinds | dict(rank=np.tile(np.eye(ranks), (colors, 1)))

    # Each slot has two distributions over cards: what I know, and what everyone knows. Mine have two more.
    copies = ((seen.belief[0] > 0) * (left - held)).reshape(slots, -1)  # that the hints allow, and that I cannot see
    mine = jnp.stack([copies / jnp.maximum(copies.sum(-1, keepdims=True), 1), weigh(copies, memory.evidence)])
    mine = mine.reshape(2, slots, colors, ranks)
    cards = jnp.concatenate([mine[:1], seen.hands, seen.belief, mine[1:], own_hand[None]])
    found = chances(cards, kinds | dict(color=np.eye(colors).repeat(ranks, 0)))
    known = {name: x[:seats] for name, x in found.items()}
    public = {name: x[seats:-2] for name, x in found.items()}
    believed = {name: found[name][-2] for name in kinds}
    true = {name: found[name][-1] for name in kinds}

    def shared_with_each_card_that_i_see(face: Array) -> Array:
        return jnp.matmul(face.reshape(seats * slots, -1), face[1:].reshape(-1, face.shape[-1]).T, precision="highest")

    tokens = {name: known[name] for name in kinds}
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
    )

    deck = seen.deck.sum()
    needed = (~dead).sum()
    board = dict(  # scaled to near 1
        hint_tokens=seen.hint_tokens,
        lives=seen.lives,
        short_handed=seen.short_handed,
        deck=seen.deck.mean(),
        deck_is_under=deck < np.array([1, 2, 3, 4, 5, 6, 7, 8, 10, 13, 16, 20, 30]),
        moves=memory.moves,
        score=2 * played.mean(),
        played_of_each_rank=2 * played.mean(0),
        needed=2 * needed / (colors * ranks),
        cut_off=2 * cut_off.sum() / colors,
        spare_turns_are_under=deck + seats - needed < np.array([-2, -1, 0, 1, 2, 3, 4, 6, 9]),
        missing_are_under=missing.sum() < np.array([1, 2, 3, 5, 8]),
        playable_in_sight=((held > 0) & (away == 0)).sum() / 2,
    )
    in_the_deck = missing & (own_hand.sum(0) == 0)
    truth = dict(
        kinds=side_by_side(true, slots),
        twins=(own_hand * ((own_hand.sum(0) > 1) & ~dead)).sum((1, 2)),
        in_the_deck=in_the_deck.sum(0) / 2,
        last_copies_in_the_deck=(in_the_deck & (left == 1)).sum(0),
    )
    return View(
        tokens=side_by_side(tokens, seats, slots),
        board=side_by_side(board),
        touches=jnp.concatenate([known["color"][1:], known["rank"][1:]], -1) > 0,
        believed=side_by_side(believed, slots),
        copies=copies,
        evidence=memory.evidence,
        kinds=jnp.concatenate([kind.reshape(colors * ranks, -1).T for kind in kinds.values()]),
        truth=side_by_side(truth),
        own_hand=own_hand.reshape(slots, -1),
    )


# The network


def orthogonal(seed: int, name: str, gain: float) -> Callable[..., Array]:
    """A layer's first weights. They are drawn by numpy, since JAX takes seconds to compile this for every shape."""

    def draw(key: Array, shape: tuple[int, int], dtype: Any) -> Array:
        u, _, v = np.linalg.svd(np.random.default_rng([seed, *name.encode()]).normal(size=shape), full_matrices=False)
        return jnp.asarray(gain * u @ v, dtype)

    return draw


class Output(NamedTuple):
    logits: Array  # [rows, num_actions]
    value: Array  # [rows]
    worth: Array  # [rows, surprises]: the points that each kind of surprise is worth
    evidence: Array  # as in Memory, with what this turn has shown


class Network(nn.Module):
    args: Args

    @nn.compact
    def __call__(self, view: View) -> Output:
        rows, seats, slots, _ = view.tokens.shape
        width = self.args.hidden_size
        size = self.args.token_size

        def dense(x: Array, size: int, name: str, gain: float = 2**0.5) -> Array:
            layer = nn.Dense(size, kernel_init=orthogonal(self.args.seed, name, gain), name=name)
            return layer(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], size)  # Flat, no gradient is transposed.

        place = self.param("place", nn.initializers.zeros, (seats, slots, size))
        hands = [view.tokens[:, seat] for seat in range(seats)]
        if self.args.belief_coef:
            hands[0] = jnp.concatenate([hands[0], view.believed], -1)
        hands = [nn.relu(dense(hand, size, f"token{seat}") + place[seat]) for seat, hand in enumerate(hands)]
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

        # Each of my slots says how much of its evidence to keep, and how much likelier each kind of card has become.
        evidence = view.evidence
        if self.args.belief_coef:
            keep, news = jnp.split(dense(hands[0], 1 + view.kinds.shape[1], "actor_belief", gain=0.01), [1], -1)
            evidence = nn.sigmoid(keep + 2) * evidence + news @ view.kinds

        x = nn.relu(dense(jnp.concatenate([x, view.truth], -1), 64, "judge"))
        value = dense(x, 1, "critic", gain=1)[:, 0]
        worth = 0.1 * dense(x, SURPRISES, "critic_luck", gain=0.01)
        return Output(jnp.concatenate(logits, -1), value, worth, evidence)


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
        memory = jax.vmap(partial(remember, env))(memory, obs)
        no_hand = jnp.zeros((len(obs), env.hand_size, env.num_colors, env.num_ranks))
        output = forward(flags, params, jax.vmap(partial(look, env))(memory, obs, no_hand))
        is_waiting = legal[:, -1, None, None]  # As in training, a seat weighs the evidence only on its own turn.
        return memory._replace(evidence=jnp.where(is_waiting, memory.evidence, output.evidence)), output.logits

    return partial(blank_memory, env), apply


def belief(env: HanabiEnv, memory: Memory, obs: Array) -> Array:
    """For `Agent.belief`: [slots, cards], from one seat's memory after `apply` and the observation that it got."""
    view = look(env, memory, obs, jnp.zeros((env.hand_size, env.num_colors, env.num_ranks)))
    return weigh(view.copies, view.evidence)


# PPO


class TrainState(NamedTuple):
    params: Params
    optimiser: OptState
    games: Games
    mover: Memory  # [games, ...]
    waiting: Memory  # [games, seats - 1, ...], the next to move first
    key: Array


class Transition(NamedTuple):
    view: View  # [steps, games, ...]
    legal: Array  # [steps, games, num_actions]
    action: Array  # [steps, games], as are the rest
    log_prob: Array
    value: Array
    reward: Array
    luck: Array  # what the draw was worth
    surprise: Array  # [steps, games, surprises]
    done: Array
    episode: dict[str, Array]  # the game so far, to be logged if it is done


def make_optimiser(args: Args) -> optax.GradientTransformation:
    """Muon for the hidden layers, and NAdam for the rest. What works on one flat vector compiles far sooner."""

    def rule_for(path: jax.tree_util.KeyPath, weight: Array) -> str:
        is_head = path[0].key.startswith(("actor", "critic"))
        return "muon" if args.muon and weight.ndim == 2 and not is_head else "nadam"

    muon = optax.contrib.muon(args.muon * args.learning_rate, beta=0.9, eps=1e-5)
    nadam = optax.flatten(optax.nadam(args.learning_rate, eps=1e-5))
    rules = optax.partition(dict(muon=muon, nadam=nadam), partial(jax.tree.map_with_path, rule_for))
    return optax.chain(optax.flatten(optax.clip_by_global_norm(args.max_grad_norm)), rules)


def norm(tree: Params) -> Array:
    return jnp.linalg.norm(jnp.concatenate([x.ravel() for x in jax.tree.leaves(tree)]))


def remember_all(
    env: HanabiEnv, mover: Memory, waiting: Memory, games: Games, previous: State, action: Array
) -> tuple[Memory, Memory]:
    """Each seat with its own observation. Of the waiting seats', only what `remember` reads is computed."""
    others_obs = observe(env, games.state, previous, action, range(1, env.num_agents))
    in_every_game = jax.vmap(partial(remember, env))
    return in_every_game(mover, games.obs), jax.vmap(in_every_game)(waiting, others_obs)


def init_state(env: HanabiEnv, args: Args) -> TrainState:
    key, params_key, deal_key = jax.random.split(jax.random.PRNGKey(args.seed), 3)

    @jax.jit
    def init(games: Games, key: Array, params_key: Array) -> TrainState:
        blank = blank_memory(env, args.num_envs), blank_memory(env, args.num_envs, env.num_agents - 1)
        mover, waiting = remember_all(env, *blank, games, games.state, jnp.zeros(args.num_envs, int))
        params = Network(args).init(params_key, movers_view(env, mover, games))["params"]
        return TrainState(params, make_optimiser(args).init(params), games, mover, waiting, key)

    return init(new_games(env, deal_key, args.num_envs), key, params_key)


def movers_view(env: HanabiEnv, memory: Memory, games: Games) -> View:
    own_hand = games.state.player_hands[jnp.arange(len(games.obs)), games.state.step % env.num_agents]
    return jax.vmap(partial(look, env))(memory, games.obs, own_hand)


def rollout(env: HanabiEnv, args: Args, state: TrainState) -> tuple[TrainState, Transition]:
    """Only the mover is run, and its value is the team's."""

    def step(state: TrainState, _: None) -> tuple[TrainState, Transition]:
        key, action_key, deal_key = jax.random.split(state.key, 3)
        game = state.games.state
        view = movers_view(env, state.mover, state.games)
        output = forward(args, state.params, view)
        legal = legal_moves(env, game)
        log_probs = log_policy(output.logits, legal)
        action = jax.random.categorical(action_key, log_probs)
        after, reward = jax.vmap(env.step_game)(game, game.step % env.num_agents, action)
        draw = jax.vmap(partial(surprise, env))(game, after)

        following = redeal(env, deal_key, squash(after))
        games = Games(following, observe(env, following, game, action, range(1))[:, 0])
        # Each seat keeps its own memory. The next in line becomes the mover, and the last mover goes to the back.
        moved = state.mover._replace(evidence=output.evidence)
        mover = jax.tree.map(lambda x: x[:, 0], state.waiting)
        waiting = jax.tree.map(lambda x, last: jnp.concatenate([x[:, 1:], last[:, None]], 1), state.waiting, moved)
        mover, waiting = remember_all(env, mover, waiting, games, game, action)
        transition = Transition(
            view=view,
            legal=legal,
            action=action,
            log_prob=chosen(log_probs, action),
            value=output.value,
            reward=reward,
            luck=(output.worth * draw).sum(-1),
            surprise=draw,
            done=after.terminal,
            episode={"return": after.score, "length": after.step, "bombed": after.out_of_lives},
        )
        return state._replace(games=games, mover=mover, waiting=waiting, key=key), transition

    return jax.lax.scan(step, state, length=args.num_steps)


def gae(args: Args, batch: Transition, last_value: Array) -> Array:
    """The advantages, [steps, games]."""
    discount = args.gamma * ~batch.done
    reward = batch.reward
    if args.bomb_weight is not None:  # Only a bomb-out's reward is negative.
        reward = jnp.where(reward < 0, args.bomb_weight * reward, reward)
    delta = reward - batch.luck + discount * jnp.concatenate([batch.value[1:], last_value[None]]) - batch.value

    def step(later_advantage: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        delta, discount = now
        advantage = delta + discount * args.gae_lambda * later_advantage
        return advantage, advantage

    _, advantages = jax.lax.scan(step, jnp.zeros_like(last_value), (delta, discount), reverse=True)
    return advantages


def cross_entropy(view: View, evidence: Array) -> Array:
    """Of a seat's belief about its own cards, in nats a card. A mover's hand is always full."""
    return -jnp.log((weigh(view.copies, evidence) * view.own_hand).sum(-1) + 1e-20).mean()


def ppo_loss(
    params: Params, args: Args, batch: Transition, advantage: Array, returns: Array
) -> tuple[Array, dict[str, Array]]:
    """Steps and games are one axis here, and `advantage` is normalised."""
    output = forward(args, params, batch.view)
    log_probs = log_policy(output.logits, batch.legal)
    log_ratio = chosen(log_probs, batch.action) - batch.log_prob
    ratio = jnp.exp(log_ratio)
    clipped_ratio = jnp.clip(ratio, 1 - args.clip_coef, 1 + args.clip_coef)
    policy_loss = -jnp.minimum(ratio * advantage, clipped_ratio * advantage).mean()
    entropy = -(jnp.exp(log_probs) * log_probs).sum(-1).mean()

    # With this turn's luck put back and then explained again, the value loss also teaches what a surprise is worth.
    returns += batch.luck - (output.worth * batch.surprise).sum(-1)
    clipped_value = batch.value + jnp.clip(output.value - batch.value, -args.clip_coef, args.clip_coef)
    value_loss = 0.5 * jnp.maximum((output.value - returns) ** 2, (clipped_value - returns) ** 2).mean()

    stats = {"policy_loss": policy_loss, "value_loss": value_loss, "entropy": entropy}  # logged under losses/
    stats["approx_kl"] = (ratio - 1 - log_ratio).mean()
    stats["clipfrac"] = (ratio != clipped_ratio).mean()
    stats["belief_loss"] = cross_entropy(batch.view, output.evidence)
    stats["prior_loss"] = cross_entropy(batch.view, jnp.zeros(()))  # what the hints alone would give
    loss = policy_loss - args.ent_coef * entropy + args.vf_coef * value_loss
    return loss + args.belief_coef * stats["belief_loss"], stats


def gradient(params: Params, args: Args, batch: Transition, advantages: Array) -> tuple[Params, dict[str, Array]]:
    """Of one minibatch, [steps, games, ...]. A CPU takes it a step at a time, which fits its cache."""
    advantage = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    count = args.num_steps if jax.default_backend() == "cpu" else 1
    passes = jax.tree.map(lambda x: x.reshape(count, -1, *x.shape[2:]), (batch, advantage, advantages + batch.value))

    def add(total: Params, rows: tuple[Transition, Array, Array]) -> tuple[Params, dict[str, Array]]:
        grads, stats = jax.grad(ppo_loss, has_aux=True)(params, args, *rows)
        return jax.tree.map(lambda total, grad: total + grad / count, total, grads), stats

    return jax.lax.scan(add, jax.tree.map(jnp.zeros_like, params), passes)


@partial(jax.jit, static_argnames="env", donate_argnames="state")
def update(env: HanabiEnv, args: Args, state: TrainState) -> tuple[TrainState, dict[str, Array]]:
    """One rollout, its advantages and all epochs."""
    state, batch = rollout(env, args, state)
    advantages = gae(args, batch, forward(args, state.params, movers_view(env, state.mover, state.games)).value)

    def step(learner: tuple[Params, OptState], games: Array) -> tuple[tuple[Params, OptState], dict[str, Array]]:
        params, optimiser = learner
        some = games if args.num_minibatches > 1 else slice(None)  # Shuffling one minibatch would only take time.
        grads, stats = gradient(params, args, *jax.tree.map(lambda x: x[:, some], (batch, advantages)))
        changes, optimiser = make_optimiser(args).update(grads, optimiser, params)
        return (optax.apply_updates(params, changes), optimiser), stats | {"grad_norm": norm(grads)}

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
    metrics["losses/param_norm"] = norm(params)
    return state._replace(params=params, optimiser=optimiser, key=key), metrics


def at_update(args: Args, number: int) -> Args:
    """The schedules: the flags as they stand at an update, counted from 1."""
    remaining = 1 - (number - 1) / args.num_updates
    if args.anneal_lr:
        args = replace(args, learning_rate=args.learning_rate * remaining)
    if args.final_ent_coef is not None:
        ahead = max(1 - (number - 1) * args.batch_size / args.ent_steps, 0) if args.ent_steps else remaining
        args = replace(args, ent_coef=args.final_ent_coef + (args.ent_coef - args.final_ent_coef) * ahead)
    if args.bomb_warmup:
        warmth = min(max(2 * number * args.batch_size / args.bomb_warmup - 1, 0.0), 1.0)
        args = replace(args, bomb_weight=warmth * (1.0 if args.bomb_weight is None else args.bomb_weight))
    return args


# Logging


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
    now = at_update(args, number)
    row |= {"charts/learning_rate": now.learning_rate, "charts/ent_coef": now.ent_coef}
    row["charts/bomb_weight"] = 1.0 if now.bomb_weight is None else now.bomb_weight
    row |= {name: x.item() for name, x in metrics.items()}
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
    train_step = update.lower(env, at_update(args, 1), state).compile()

    for number in run.updates():  # from the last save on
        state, metrics = train_step(at_update(args, number), state)  # rollout, advantages, epochs
        if number % args.eval_every == 0 or number == args.num_updates:
            metrics["charts/greedy_return"] = run.greedy_return(state.params)  # by make_policy, as xp_eval.py plays
        log(args, run, number, metrics)
        run.save_if_due(state)


def main() -> None:
    args = parse_flags(Args)
    with open_run(args, init_wandb) as run:  # the folder, its lock, and the signals that ask to stop
        training_loop(args, run)


if __name__ == "__main__":
    main()
