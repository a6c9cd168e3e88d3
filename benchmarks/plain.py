"""The same PPO written the obvious way: the baseline for speed, and the tests' reference for the loss and gradients.

Stock flax cells, float32, JaxMARL's auto-resetting `step`, every seat through every layer with a mask for those who
wait, and a whole minibatch in one pass. With --card-features it gets the trainers' own, once for each seat and turn.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array
from optax import OptState, Params

from hanabi_xp.game import HanabiEnv, State
from hanabi_xp.training import card_features
from ippo_lstm import Args, Carry

Table = tuple[dict[str, Array], "State", Carry]  # observations, games, memory
TrainState = tuple[Params, OptState, Table, Array]


class Inputs(NamedTuple):
    obs: Array  # [steps, games, seats, obs_size]
    own_hand: Array  # [steps, games, seats, hand features]
    first: Array  # [steps, games]


class Batch(NamedTuple):
    inputs: Inputs
    legal: Array  # [steps, games, seats, num_actions]
    acting: Array  # [steps, games, seats], as are the rest
    action: Array
    log_prob: Array
    value: Array


class Cell(nn.Module):
    @partial(nn.scan, variable_broadcast="params", split_rngs={"params": False})
    @nn.compact
    def __call__(self, carry: tuple[Array, ...], inputs: tuple[Array, Array]) -> tuple[tuple[Array, ...], Array]:
        x, first = inputs
        carry = jax.tree.map(lambda part: part * ~first[:, None, None], carry)
        return nn.OptimizedLSTMCell(x.shape[-1], name="cell")(carry, x)


class Network(nn.Module):
    learner: str  # ff, lstm, local or central
    width: int
    num_actions: int
    private: int  # the length of the observation's private prefix
    obs_size: int | None = None  # where the card features begin

    @nn.compact
    def __call__(self, carry: Carry, inputs: Inputs) -> tuple[Carry, Array, Array]:
        def mlp(x: Array, *names: str) -> Array:
            for name in names:
                x = nn.relu(nn.Dense(self.width, name=name)(x))
            return x

        obs = inputs.obs
        public_private = self.learner in ("local", "central")
        if self.learner == "ff":
            x = mlp(obs.reshape(-1, obs.shape[-1]), "embed", "dense0", "dense1").reshape(*obs.shape[:-1], -1)
        else:
            x = mlp(obs[..., self.private : self.obs_size] if public_private else obs, "embed")
            lower, x = Cell(name="lstm0")(carry[0], (x, inputs.first))
            upper, x = Cell(name="lstm1")(carry[1], (x, inputs.first))
            carry = [lower, upper]
        actor = critic = x
        if public_private:
            state = jnp.concatenate([inputs.own_hand, obs], -1) if self.learner == "central" else obs
            actor = x * mlp(obs, "actor0", "actor1", "actor2")
            critic = x * mlp(state, "critic0", "critic1", "critic2")
        return carry, nn.Dense(self.num_actions, name="actor")(actor), nn.Dense(1, name="critic")(critic)[..., 0]


def make_network(learner: str, env: HanabiEnv, args: Args) -> Network:
    private = (env.num_agents - 1) * env.hand_size * env.num_colors * env.num_ranks
    return Network(learner, args.hidden_size, int(env.num_moves), private, int(env.obs_size))


def stock_cell(lstm: Any, layer: int) -> dict[str, dict[str, Array]]:
    """The weights of one of our LSTM layers, whose gates are fused, as flax's own cell names them."""
    cell = {}
    for index, gate in enumerate("ifgo"):
        fused = lstm[f"input{layer}"]["kernel"], lstm[f"memory{layer}"], lstm[f"input{layer}"]["bias"]
        from_input, from_memory, bias = (jnp.split(x, 4, -1)[index] for x in fused)
        cell[f"i{gate}"] = {"kernel": from_input}
        cell[f"h{gate}"] = {"kernel": from_memory, "bias": bias}
    return cell


def forward(network: Network, params: Params, carry: Carry, inputs: Inputs) -> tuple[Carry, Array, Array]:
    return nn.apply(Network.__call__, network)({"params": params}, carry, inputs)


def loss(params: Params, network: Network, args: Args, carry: Carry, batch: Batch, advantage: Array) -> Array:
    _, logits, value = forward(network, params, carry, batch.inputs)
    returns = advantage + batch.value
    acting = batch.acting
    advantage = (advantage - advantage.mean(where=acting)) / (advantage.std(where=acting) + 1e-8)
    log_probs = nn.log_softmax(logits - 1e9 * (1 - batch.legal))
    ratio = jnp.exp(jnp.take_along_axis(log_probs, batch.action[..., None], -1)[..., 0] - batch.log_prob)
    gain = jnp.minimum(ratio * advantage, ratio.clip(1 - args.clip_coef, 1 + args.clip_coef) * advantage)
    entropy = -(jnp.exp(log_probs) * log_probs).sum(-1)
    clipped = batch.value + (value - batch.value).clip(-args.clip_coef, args.clip_coef)
    value_loss = 0.5 * jnp.maximum((value - returns) ** 2, (clipped - returns) ** 2).mean()
    return args.vf_coef * value_loss - (gain + args.ent_coef * entropy).mean(where=acting)


def by_seat(env: HanabiEnv, per_agent: dict[str, Array]) -> Array:
    return jnp.stack([per_agent[agent] for agent in env.agents], 1)


def inputs_of(env: HanabiEnv, obs: dict[str, Array], state: State, features: bool = False) -> Inputs:
    seen = by_seat(env, obs)
    seen = jnp.concatenate([seen, card_features(env, seen)], -1) if features else seen
    return Inputs(seen, state.player_hands.reshape(*state.player_hands.shape[:2], -1), state.step == 0)


def make_trainer(learner: str, env: HanabiEnv, args: Args) -> tuple[Callable, Callable]:
    """-> (init(key) -> state, update(state) -> state)"""
    network = make_network(learner, env, args)
    observe = partial(inputs_of, env, features=args.card_features)
    optimiser = optax.chain(optax.clip_by_global_norm(args.max_grad_norm), optax.adam(args.learning_rate, eps=1e-5))

    def one_turn(params: Params, carry: Carry, inputs: Inputs) -> tuple[Carry, Array, Array]:
        carry, logits, value = forward(network, params, carry, jax.tree.map(lambda x: x[None], inputs))
        return carry, logits[0], value[0]

    def init(key: Array) -> TrainState:
        obs, game = jax.vmap(env.reset)(jax.random.split(key, args.num_envs))
        game = jax.tree.map(lambda x: jnp.asarray(x, x.dtype), game)
        zeros = jnp.zeros((args.num_envs, env.num_agents, args.hidden_size))
        carry = () if learner == "ff" else [(zeros, zeros), (zeros, zeros)]
        params = network.init(key, carry, jax.tree.map(lambda x: x[None], observe(obs, game)))["params"]
        return params, optimiser.init(params), (obs, game, carry), key

    def update(state: TrainState) -> TrainState:
        params, adam, table, key = state
        _, _, first_carry = table
        key, play_key, shuffle_key = jax.random.split(key, 3)

        def play(table: Table, key: Array) -> tuple[Table, tuple[Batch, Array, Array]]:
            obs, game, carry = table
            action_key, step_key = jax.random.split(key)
            inputs = observe(obs, game)
            legal = by_seat(env, jax.vmap(env.get_legal_moves)(game))
            carry, logits, value = one_turn(params, carry, inputs)
            log_probs = nn.log_softmax(logits - 1e9 * (1 - legal))
            action = jax.random.categorical(action_key, log_probs)
            log_prob = jnp.take_along_axis(log_probs, action[..., None], -1)[..., 0]
            batch = Batch(inputs, legal, game.cur_player_idx > 0, action, log_prob, value)
            keys = jax.random.split(step_key, args.num_envs)
            actions = dict(zip(env.agents, action.T, strict=True))
            obs, game, reward, done, _ = jax.vmap(env.step)(keys, game, actions)
            return (obs, game, carry), (batch, by_seat(env, reward), by_seat(env, done))

        table, played = jax.lax.scan(play, table, jax.random.split(play_key, args.num_steps))
        batch, rewards, dones = played

        def look_back(later: tuple[Array, Array], now: tuple[Array, ...]) -> tuple[tuple[Array, Array], Array]:
            advantage, next_value = later
            reward, done, value = now
            advantage = reward - value + args.gamma * ~done * (next_value + args.gae_lambda * advantage)
            return (advantage, value), advantage

        obs, game, carry = table
        _, _, last = one_turn(params, carry, observe(obs, game))
        _, advantages = jax.lax.scan(look_back, (0 * last, last), (rewards, dones, batch.value), reverse=True)

        def learn(learner: tuple[Params, OptState], games: Array) -> tuple[tuple[Params, OptState], None]:
            params, adam = learner
            carry = jax.tree.map(lambda x: x[games], first_carry)
            minibatch = jax.tree.map(lambda x: x[:, games], (batch, advantages))
            updates, adam = optimiser.update(jax.grad(loss)(params, network, args, carry, *minibatch), adam)
            return (optax.apply_updates(params, updates), adam), None

        epoch_keys = jax.random.split(shuffle_key, args.update_epochs)
        epochs = jax.vmap(partial(jax.random.permutation, x=args.num_envs))(epoch_keys)
        minibatches = epochs.reshape(-1, args.num_envs // args.num_minibatches)
        (params, adam), _ = jax.lax.scan(learn, (params, adam), minibatches)
        return params, adam, table, key

    return init, update
