"""One game in plain Python, to check recorded moves and to show a position."""

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from hanabi_xp.game import HanabiEnv

COLORS = ["red", "yellow", "green", "blue", "purple", "teal"]  # hanab.live's names for the suits, in order
Card = tuple[int, int]  # (colour, rank), from 0


def decode(env: HanabiEnv, action: int) -> tuple[str, int, int]:
    """-> (discard, play, color or rank; the slot, colour or rank, from 0; how many seats on a hint goes)"""
    if action < 2 * env.hand_size:
        return ("discard", "play")[action // env.hand_size], action % env.hand_size, 0
    hint = action - 2 * env.hand_size
    color_hints = (env.num_agents - 1) * env.num_colors
    if hint < color_hints:
        return "color", hint % env.num_colors, 1 + hint // env.num_colors
    return "rank", (hint - color_hints) % env.num_ranks, 1 + (hint - color_hints) // env.num_ranks


def encode(env: HanabiEnv, kind: str, value: int, offset: int = 0) -> int:
    """The inverse of `decode`. ValueError if the game has no such move."""
    return [decode(env, action) for action in range(env.num_moves - 1)].index((kind, value, offset))


def color_names(num_colors: int) -> list[str]:
    """As on hanab.live, whose game of three suits has no yellow."""
    return ["red", "green", "blue"] if num_colors == 3 else COLORS[:num_colors]


def color_letters(num_colors: int) -> str:
    return "".join(name[0].upper() for name in color_names(num_colors))


def hint_name(kind: str, value: int, num_colors: int) -> str:
    return color_names(num_colors)[value] if kind == "color" else str(value + 1)


class Possible(NamedTuple):
    """What hints have left open for a card."""

    colors: set[int]
    ranks: set[int]


class Board:
    """Hands are places in the deck, oldest first as in JaxMARL. In all text slot 1 is the newest, as on hanab.live."""

    def __init__(self, env: HanabiEnv, deck: Sequence[Card]) -> None:
        self.env = env
        self.deck = deck
        self.drawn = env.num_agents * env.hand_size
        self.turn = 0
        self.hands = [list(range(start, start + env.hand_size)) for start in range(0, self.drawn, env.hand_size)]
        self.possible = [Possible(set(range(env.num_colors)), set(range(env.num_ranks))) for _ in deck]
        self.heights = [0] * env.num_colors
        self.discards = list[Card]()
        self.hints = env.max_info_tokens
        self.lives = env.max_life_tokens
        self.turns_left = env.num_agents + 1

    @property
    def seat(self) -> int:
        return self.turn % self.env.num_agents

    @property
    def over(self) -> bool:
        return not (self.lives and self.turns_left) or min(self.heights) == self.env.num_ranks

    @property
    def score(self) -> int:
        return sum(self.heights) if self.lives else 0

    def target(self, action: int) -> tuple[int, list[int]]:
        """-> (the seat whose hand the move concerns, the places of the cards that it takes or touches)"""
        kind, value, offset = decode(self.env, action)
        seat = (self.seat + offset) % self.env.num_agents
        hand = self.hands[seat]
        if kind == "color":
            return seat, [place for place in hand if self.deck[place][0] == value]
        if kind == "rank":
            return seat, [place for place in hand if self.deck[place][1] == value]
        return seat, hand[value : value + 1]

    def slot(self, seat: int, place: int) -> int:
        return len(self.hands[seat]) - self.hands[seat].index(place)

    def objection(self, action: int) -> str:
        """Why the move is illegal; empty if it is not."""
        if self.over:
            return "the game is over"
        if action not in range(self.env.num_moves - 1):
            return f"the game has no move {action}"
        kind, _, offset = decode(self.env, action)
        if kind == "discard" and self.hints == self.env.max_info_tokens:
            return f"nobody may discard while all {self.hints} hint tokens are there"
        if offset and not self.hints:
            return "no hint token is left"
        _, places = self.target(action)
        return "" if places else "the hint touches no card"

    def fits(self, card: Card) -> bool:
        return card[1] == self.heights[card[0]]

    def step(self, action: int) -> None:
        kind, value, offset = decode(self.env, action)
        seat, places = self.target(action)
        if offset:
            self.hints -= 1
            for place in self.hands[seat]:
                values = self.possible[place].ranks if kind == "rank" else self.possible[place].colors
                values &= {value} if place in places else values - {value}
        else:
            color, rank = card = self.deck[self.hands[seat].pop(value)]
            if kind == "play" and self.fits(card):
                self.heights[color] += 1
                if rank == self.env.num_ranks - 1:
                    self.hints = min(self.hints + 1, self.env.max_info_tokens)
            elif kind == "play":
                self.discards.append(card)
                self.lives -= 1
            else:
                self.discards.append(card)
                self.hints += 1
            if self.drawn < len(self.deck):
                self.hands[seat].append(self.drawn)
                self.drawn += 1
        self.turn += 1
        if self.drawn == len(self.deck):
            self.turns_left -= 1

    def move_name(self, action: int) -> str:
        """As its maker sees it, and as a person would type it."""
        kind, value, offset = decode(self.env, action)
        seat, places = self.target(action)
        if offset:
            receiver = f" to {seat}" if self.env.num_agents > 2 else ""
            return f"hint {hint_name(kind, value, self.env.num_colors)}{receiver}"
        return f"{kind} {self.slot(seat, places[0])}"

    def narrate(self, action: int, person: int | None = None, shows_card: bool = True) -> str:
        """The `person`'s seat is "you"."""
        kind, value, offset = decode(self.env, action)
        seat, places = self.target(action)
        slots = ", ".join(str(self.slot(seat, place)) for place in places[::-1])
        card = self.deck[places[0]]
        mover, ending = ("you", "") if self.seat == person else (f"seat {self.seat}", "s")
        if offset:
            receiver = "you" if seat == person else f"seat {seat}"
            return f"{mover} hint{ending} {hint_name(kind, value, self.env.num_colors)} to {receiver}: slot {slots}"
        if not shows_card:
            return f"{mover} {kind}{ending} slot {slots}"
        verb = "misplay" if kind == "play" and not self.fits(card) else kind
        return f"{mover} {verb}{ending} {self.named([card])} from slot {slots}"

    def notice(self) -> str:
        """Why the game has ended, or that it is about to. Empty before that."""
        piles = sum(self.heights)
        perfect = f"A perfect game scores {self.env.num_colors * self.env.num_ranks}."
        if not self.lives:
            return f"The last life is lost, so the game scores 0, though the piles are worth {piles}. {perfect}"
        if min(self.heights) == self.env.num_ranks:
            return "Every pile is complete. That is a perfect game."
        if self.over:
            return f"The deck ran out, and everyone has had a last turn. {perfect}"
        return "The deck is empty, so this is the last round." if self.drawn == len(self.deck) else ""

    def named(self, cards: Iterable[Card]) -> str:
        return " ".join(f"{color_letters(self.env.num_colors)[color]}{rank + 1}" for color, rank in cards)

    def knowledge(self, place: int) -> str:
        """The colours and the ranks that the card may have, or ? for any."""
        colors, ranks = map(sorted, self.possible[place])
        letters = "".join(color_letters(self.env.num_colors)[color] for color in colors)
        digits = "".join(str(rank + 1) for rank in ranks)
        if len(colors) == self.env.num_colors:
            letters = "?"
        if len(ranks) == self.env.num_ranks:
            digits = "?"
        return letters + digits

    def show(self, hidden: Collection[int] = ()) -> str:
        """The position. The cards of the `hidden` seats are left out."""
        fireworks = self.named((color, height - 1) for color, height in enumerate(self.heights))
        tokens = f"{self.hints} hints, {self.lives} lives, {len(self.deck) - self.drawn} in the deck"
        discards = self.named(sorted(self.discards)) or "none"
        lines = [f"Turn {self.turn + 1}: {fireworks} | {tokens} | discarded: {discards}"]
        for seat, hand in enumerate(self.hands):
            newest_first = hand[::-1]
            faces = ["--" if seat in hidden else self.named([self.deck[place]]) for place in newest_first]
            cards = [f"{face} ({self.knowledge(place)})" for face, place in zip(faces, newest_first, strict=True)]
            width = self.env.num_colors + self.env.num_ranks + 7
            cells = [f"{slot}: {card}".ljust(width) for slot, card in enumerate(cards, 1)]
            lines.append(f"  seat {seat}  {' '.join(cells)}".rstrip())
        return "\n".join(lines)
