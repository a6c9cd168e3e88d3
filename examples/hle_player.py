"""Seats an agent of the Hanabi Learning Environment, which reads a dict and returns one, with 2 to 5 players.

    python xp_eval.py examples/hle_player.py --num-players 3

Copy this file beside your agent, and replace the class Agent by an import of yours.
"""

from types import SimpleNamespace
from typing import Any

import numpy as np

from hanabi_xp.game import standard_game
from hanabi_xp.training import make_env, read_obs

COLORS = "RYGWB"
PLAYERS = {658: 2, 956: 3, 1041: 4, 1280: 5}  # by the length of an observation


class Agent:
    """Plays a card that it knows to fit, or else hints one that fits, or else makes its first legal move."""

    def __init__(self, config: dict[str, int]) -> None:
        self.config = config

    def act(self, observation: dict[str, Any]) -> dict[str, Any] | None:
        if observation["current_player_offset"]:
            return None
        piles = observation["fireworks"]
        for slot, known in enumerate(observation["card_knowledge"][0]):
            if known["color"] and known["rank"] == piles[known["color"]]:
                return dict(action_type="PLAY", card_index=slot)
        for card, known in zip(observation["observed_hands"][1], observation["card_knowledge"][1], strict=True):
            if observation["information_tokens"] and card["rank"] == piles[card["color"]] and card != known:
                kind = "rank" if known["color"] else "color"
                return {"action_type": f"REVEAL_{kind.upper()}", "target_offset": 1, kind: card[kind]}
        return next(move for move in observation["legal_moves"] if move["action_type"] != "PLAY")


def every_move(players: int, slots: int) -> list[dict[str, Any]]:
    """In the order of their numbers."""
    others = range(1, players)
    return [
        *(dict(action_type=kind, card_index=slot) for kind in ("DISCARD", "PLAY") for slot in range(slots)),
        *(dict(action_type="REVEAL_COLOR", target_offset=seat, color=color) for seat in others for color in COLORS),
        *(dict(action_type="REVEAL_RANK", target_offset=seat, rank=rank) for seat in others for rank in range(5)),
    ]


def as_card(one_hot: np.ndarray) -> dict[str, Any]:
    color, rank = divmod(int(one_hot.argmax()), 5)
    return dict(color=COLORS[color], rank=rank)


class Knowledge:
    """Of one card, with the methods of pyhanabi's."""

    def __init__(self, possible: np.ndarray, told_color: np.ndarray, told_rank: np.ndarray) -> None:
        self.color = lambda: int(told_color.argmax()) if told_color.any() else None
        self.rank = lambda: int(told_rank.argmax()) if told_rank.any() else None
        self.color_plausible = lambda color: bool(possible[color].any())
        self.rank_plausible = lambda rank: bool(possible[:, rank].any())

    def as_dict(self) -> dict[str, Any]:
        color = self.color()
        return dict(color=None if color is None else COLORS[color], rank=self.rank())


class Player:
    observations = "hle"
    turn = 0

    def begin(self, players: int) -> None:
        self.env = make_env(standard_game(players))
        self.moves = every_move(players, self.env.hand_size)
        self.discards: list[dict[str, Any]] = []
        self.agent = Agent(dict(players=players, information_tokens=8, life_tokens=3))

    def act(self, observation: np.ndarray, legal_moves: list[int]) -> int | None:
        if not self.turn:
            self.begin(PLAYERS[len(observation)])
        move = self.agent.act(self.as_dict(observation, legal_moves))
        self.turn += 1
        return self.moves.index(move) if legal_moves and move else None

    def as_dict(self, observation: np.ndarray, legal_moves: list[int]) -> dict[str, Any]:
        seen = read_obs(self.env, observation)
        players = self.env.num_agents
        if seen.card.any() and not seen.scored.any():
            self.discards.append(as_card(seen.card))
        sizes = (self.env.hand_size - seen.short_handed).astype(int)
        hands = [[dict(color=None, rank=-1) for _ in range(sizes[0])]]
        hands += [[as_card(card) for card in hand if card.any()] for hand in seen.hands]
        knowledge = [
            list(map(Knowledge, seen.belief[seat, :size], seen.told_color[seat], seen.told_rank[seat]))
            for seat, size in enumerate(sizes)
        ]
        # Until someone has moved, a waiting seat cannot tell how long it has to wait.
        offset = (int(seen.actor.argmax()) + 1) % players if self.turn else int(not legal_moves)
        return dict(
            current_player=self.turn % players,
            current_player_offset=offset,
            life_tokens=int(seen.lives.sum()),
            information_tokens=int(seen.hint_tokens.sum()),
            num_players=players,
            deck_size=int(seen.deck.sum()),
            fireworks={color: int(pile @ np.arange(1, 6)) for color, pile in zip(COLORS, seen.fireworks, strict=True)},
            legal_moves=[dict(self.moves[move]) for move in legal_moves],
            legal_moves_as_int=legal_moves,
            observed_hands=hands,
            discard_pile=list(self.discards),
            card_knowledge=[[card.as_dict() for card in hand] for hand in knowledge],
            vectorized=observation.astype(int).tolist(),
            pyhanabi=SimpleNamespace(card_knowledge=lambda: knowledge),
        )
