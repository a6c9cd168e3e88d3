"""Our stepping and reset code, move for move against OpenSpiel's Hanabi."""

from functools import partial

import jax
import numpy as np
import pyspiel
import pytest

import ippo_ff as trainer
from hanabi_xp.evaluation import play as xp_play
from hanabi_xp.training import parse_flags
from tests.helpers import TINY, slow

make_env = trainer.make_env  # the trainer's own, where other tests share the evaluator's


class Mirror:
    """An OpenSpiel game with the deck of one of ours."""

    def __init__(self, env, state):
        self.env = env
        self.per_card = env.num_colors * env.num_ranks
        hands = state.player_hands.reshape(-1, self.per_card)
        self.deck = [*hands.argmax(-1), *state.deck.reshape(-1, self.per_card)[len(hands) :].argmax(-1)]
        self.order = tuple(self.deck)
        sizes = dict(players=env.num_agents, colors=env.num_colors, ranks=env.num_ranks, hand_size=env.hand_size)
        tokens = dict(max_information_tokens=env.max_info_tokens, max_life_tokens=env.max_life_tokens)
        self.state = pyspiel.load_game("hanabi", sizes | tokens).new_initial_state()
        self.draw()

    def draw(self):
        while self.state.is_chance_node():
            self.state.apply_action(self.deck.pop(0))

    def play(self, action):
        before = self.state.returns()[0]
        self.state.apply_action(action)
        reward = self.state.returns()[0] - before
        self.draw()
        return reward, self.state.is_terminal()

    def check(self, obs, legal, seats=None):
        assert list(np.flatnonzero(legal)) == sorted(self.state.legal_actions())
        theirs = np.array([self.state.observation_tensor(seat) for seat in seats or range(self.env.num_agents)])
        start = self.env.obs_size - self.env.v0_belief_n_feats
        np.testing.assert_array_equal(obs[:, :start], theirs[:, :start])
        # JaxMARL weights OpenSpiel's card knowledge by the unseen cards, so it is positive only where that is.
        ours, theirs = (
            x[:, start:].reshape(-1, self.per_card + self.env.num_colors + self.env.num_ranks) for x in (obs, theirs)
        )
        np.testing.assert_array_equal(ours[:, self.per_card :], theirs[:, self.per_card :])
        assert not (ours > theirs + 1e-6).any()

    def choose(self, state, legal, rng, care):
        """Random moves lose at once, so with probability `care` look at the cards and make no misplay."""
        hand = state.player_hands[state.step % self.env.num_agents]
        size = self.env.hand_size
        fits = [(card * (np.arange(self.env.num_ranks) == state.fireworks.sum(1)[:, None])).any() for card in hand]
        weight = legal.astype(float)
        if rng.random() < care:
            weight[size : 2 * size] *= 50 * np.array(fits) + 1e-9
        return rng.choice(len(legal), p=weight / weight.sum())


def game_of(states, index):
    return jax.tree.map(lambda x: x[index], states)


SLOW = slow(*(["--num-players", players] for players in "345"))


@pytest.mark.parametrize("flags", [TINY, [], *SLOW], ids=["tiny", "2", "3", "4", "5"])
def test_training_games_agree_with_openspiel_and_never_reuse_a_deal(flags):
    env = make_env(parse_flags(trainer.Args, flags))
    rng = np.random.default_rng(0)
    count = 8
    step = jax.jit(partial(trainer.step_games, env))
    legal_moves = jax.jit(partial(trainer.legal_moves, env))
    games = jax.device_get(trainer.new_games(env, jax.random.PRNGKey(0), count))
    mirrors = [Mirror(env, game_of(games.state, index)) for index in range(count)]
    decks = [mirror.order for mirror in mirrors]
    scores = []
    most_at_once = 0
    for key in jax.random.split(jax.random.PRNGKey(1), 200):
        legal = np.array(legal_moves(games.state))
        actions = []
        for index, mirror in enumerate(mirrors):
            mirror.check(games.obs[index], legal[index])
            actions.append(mirror.choose(game_of(games.state, index), legal[index], rng, care=index > 3))
        games, rewards, dones = jax.device_get(step(games, np.array(actions), key))
        most_at_once = max(most_at_once, dones.sum())
        for index, mirror in enumerate(mirrors):
            assert mirror.play(actions[index]) == (rewards[index], dones[index])
            if dones[index]:
                scores.append(mirror.state.returns()[0])
                mirrors[index] = Mirror(env, game_of(games.state, index))
                decks.append(mirrors[index].order)
    assert len(set(decks)) == len(decks) > 40
    assert min(scores) == 0 and max(scores) > 0.7 * env.num_colors * env.num_ranks
    assert most_at_once > 1  # With 8 games, `redeal` replaces one at a time, so its loop has gone round.


@pytest.mark.parametrize("watching", [True, False])
def test_evaluation_games_agree_with_openspiel(learner_of, watching):
    env = learner_of("ff").env
    rng = np.random.default_rng(0)
    count = 50
    table = jax.device_get(xp_play.deal(env, np.uint32(0), np.arange(count), np.ones(count, bool), watching)[0])
    mirrors = [Mirror(env, game_of(table.state, index)) for index in range(count)]
    for turn in range(xp_play.longest_game(env) + env.num_colors):
        actions = np.zeros(count, np.int32)
        legal = table.legal[0]
        seats = [(turn + offset) % 3 for offset in range(3 if watching else 1)]
        assert all(list(np.flatnonzero(waiting[0])) == [env.num_moves - 1] for waiting in table.legal[1:])
        for index in np.flatnonzero(table.alive):
            mirrors[index].check(np.array(table.obs)[:, index], legal[index], seats)
            actions[index] = mirrors[index].choose(game_of(table.state, index), legal[index], rng, care=index % 2)
            mirrors[index].play(actions[index])
        table = jax.device_get(xp_play.advance(env, table, actions))
        assert list(table.alive) == [not mirror.state.is_terminal() for mirror in mirrors]
    assert not table.alive.any()
    assert list(table.score) == [mirror.state.returns()[0] for mirror in mirrors]
    assert list(table.bombed) == ["Life tokens: 0" in str(mirror.state) for mirror in mirrors]
