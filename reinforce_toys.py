"""Entropy-regularised REINFORCE on the toy games of arXiv 2511.22581 (sections 3 and 4.1), or on a game of yours.

Past a threshold of the entropy coefficient all seeds learn the same policy, so cross-play (XP) equals self-play (SP).

    python reinforce_toys.py
"""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import matplotlib
import numpy as np
import tyro
from jax import Array
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hanabi_xp.errors import as_script, because, flag, require, require_writable
from hanabi_xp.payoffs import read_payoffs
from hanabi_xp.report import files
from hanabi_xp.training.tracking import require_login


@dataclass(frozen=True)
class Args:
    """Sweep the entropy coefficient on one game. With no game, draw all the paper's toy figures."""

    game: Literal["matrix", "diagonal", "catdog"] | None = None
    """the paper's game (1), its game (6), or cat/dog"""
    payoffs: Path | None = None
    """a text file with a common-payoff matrix of up to 32 x 32; rows are the first player's actions"""
    ent_coefs: tuple[float, ...] = ()
    """by default, a range around the game's threshold"""
    num_seeds: int = 16
    """policies for each coefficient"""
    seed: int = 0
    """seeds all of them"""
    reveal_reward: float = -3
    """cat/dog's reward for revealing the pet"""
    exact: bool = False
    """follow the expected update, instead of sampling episodes"""
    other_play: bool = False
    """train against a partner whose symmetric actions are relabelled at random"""
    num_updates: int | None = None
    """gradient steps; by default 6,000, or 30,000 with --exact"""
    num_episodes: int = 16
    """sampled for each step"""
    out: Path = Path("results/toys")
    """the folder for results.json, the table and the figures"""
    track: bool = False
    """send the table and figures to wandb"""
    wandb_project_name: str = "hanabi-xp"
    """the wandb project"""
    wandb_entity: str | None = None
    """the wandb team"""


# The games

Table = np.ndarray | Array
Theta = list[Array] | Array  # a table of logits for each player, or two parameters for both


class Game(NamedTuple):
    """Chance picks a state uniformly, Alice moves, then Bob. In a matrix game Bob sees nothing of her move."""

    alice_sees: Table  # [states]
    bob_sees: Table  # [states, Alice's actions]
    bob_moves: Table  # [states, Alice's actions], 0 where her move ends the game
    alice_reward: Table  # [states, Alice's actions]
    bob_reward: Table  # [states, Alice's actions, Bob's actions]


PAYOFFS = {"matrix": [[2, -2, 1], [-2, 2, 1], [1, 1, 1]], "diagonal": [[3, 0, 0], [0, 3, 0], [0, 0, 2]]}


def matrix_game(payoffs: Sequence | np.ndarray) -> Game:
    nothing = np.zeros((1, len(payoffs)), int)
    return Game(np.zeros(1, int), nothing, nothing + 1.0, nothing + 0.0, np.array([payoffs], float))


def cat_dog(reveal_reward: float) -> Game:
    """Figure 2. Alice: light on, light off, reveal, bail. Bob sees on, off, cat or dog, and says cat, dog or bail."""
    moves = np.array([[1.0, 1, 1, 0]] * 2)
    guesses = np.array([[10.0, -10, 1], [-10, 10, 1]])
    bob_sees = np.array([[0, 1, 2, 0], [0, 1, 3, 0]])
    alice_reward = np.array([[0.0, 0, reveal_reward, 1]] * 2)
    return Game(np.arange(2), bob_sees, moves, alice_reward, moves[..., None] * guesses[:, None])


def other_play(game: Game) -> Game:
    """Chance relabels the built-in games' symmetries for Alice: her first two actions, and the two pets."""
    swap = [1, 0, *range(2, game.bob_sees.shape[1])]
    sights = [game.alice_sees] * 2 + [game.alice_sees[::-1]] * 2
    return Game(np.concatenate(sights), *(np.concatenate([x, x[:, swap]] * 2) for x in game[1:]))


def expected_return(game: Game, alice: Table, bob: Table) -> Table:
    """alice and bob are [..., observations, actions], in numpy or JAX."""
    action_value = game.alice_reward + (bob[..., game.bob_sees, :] * game.bob_reward).sum(-1)
    return (alice[..., game.alice_sees, :] * action_value).sum(-1).mean(-1)


# Learning


def log_policies(theta: Theta) -> list[Array]:
    """A table of logits for each player (5), or Figure 1's two parameters for both."""
    tables = theta if isinstance(theta, list) else [jnp.array([[theta[0], -theta[0], theta[1]]])] * 2
    return [jax.nn.log_softmax(table) for table in tables]


def exact_objective(theta: Theta, game: Game, alpha: Array | float) -> Array:
    """Its gradient is (3). Unlike (4), it gives Alice no credit for leading Bob to where his entropy is high."""
    alice, bob = (jnp.exp(log_probs) for log_probs in log_policies(theta))
    alice_entropy, bob_entropy = (-(jnp.exp(log_probs) * log_probs).sum(-1) for log_probs in log_policies(theta))
    visits = jax.lax.stop_gradient(alice[game.alice_sees] * game.bob_moves)
    entropy = alice_entropy[game.alice_sees] + (visits * bob_entropy[game.bob_sees]).sum(-1)
    return alpha * entropy.mean() + expected_return(game, alice, bob)


def sampled_objective(
    theta: Theta, game: Game, alpha: Array | float, baselines: list[Array], luck: Array
) -> tuple[Array, list[Array]]:
    """Its gradient estimates (3) from episodes; luck is uniform, [3, episodes]. Also -> the baselines' mean errors."""

    def sample(log_probs: Array, luck: Array) -> Array:
        return (jnp.exp(log_probs).cumsum(-1)[:, :-1] < luck[:, None]).sum(-1)

    alice, bob = log_policies(theta)
    state = (luck[0] * len(game.alice_sees)).astype(int)
    a = sample(alice[game.alice_sees[state]], luck[1])
    b = sample(bob[game.bob_sees[state, a]], luck[2])
    bob_return = game.bob_reward[state, a, b]
    turns = [
        (alice, game.alice_sees[state], a, game.alice_reward[state, a] + bob_return, 1.0),
        (bob, game.bob_sees[state, a], b, bob_return, game.bob_moves[state, a]),
    ]
    objective = jnp.zeros(())
    errors = []
    for (log_probs, seen, action, reward_to_go, moved), baseline in zip(turns, baselines, strict=True):
        log_prob = log_probs[seen, action]
        advantage = jax.lax.stop_gradient(moved * (reward_to_go - alpha * log_prob - baseline[seen]))
        objective += (log_prob * advantage).mean()
        errors.append(jnp.zeros_like(baseline).at[seen].add(advantage) / len(seen))
    return objective, errors


@partial(jax.jit, static_argnames=("shapes", "shared", "updates", "episodes"))
def ascend(game: Game, alphas: Array, keys: Array, shapes: Any, shared: bool, updates: int, episodes: int) -> Any:
    """Gradient ascent from near uniform, for each alpha and key at once. With no episodes, the gradient is exact."""

    def one_run(alpha: Array, key: Array) -> list[Array]:
        def step(learner: tuple[Any, Any], update: Array) -> tuple[tuple[Any, Any], None]:
            theta, baselines = learner
            rate = 2 / (1 + alpha)  # Entropy adds curvature, so steps shrink with alpha.
            if episodes:
                luck = jax.random.uniform(jax.random.fold_in(key, update), (3, episodes))
                gradient, errors = jax.grad(sampled_objective, has_aux=True)(theta, game, alpha, baselines, luck)
                baselines = jax.tree.map(lambda baseline, error: baseline + 0.1 * error, baselines, errors)
                rate *= (1 - update / updates) ** 2  # to let the noise die down
            else:
                gradient = jax.grad(exact_objective)(theta, game, alpha)
            return (jax.tree.map(lambda x, dx: x + rate * dx, theta, gradient), baselines), None

        key, *starts = jax.random.split(key, 3)
        tables = [0.1 * jax.random.normal(start, shape) for start, shape in zip(starts, shapes, strict=True)]
        theta = tables[0][0, :2] if shared else tables
        baselines = [jnp.zeros(shape[0]) for shape in shapes]
        (theta, _), _ = jax.lax.scan(step, (theta, baselines), jnp.arange(updates))
        return [jnp.exp(log_probs) for log_probs in log_policies(theta)]

    return jax.vmap(jax.vmap(one_run, (None, 0)))(alphas, keys)


def reward_scale(game: Game) -> float:
    return float(np.ptp(game.alice_reward[..., None] + game.bob_reward) / 2) or 1.0


def train(game: Game, alphas: Sequence[float] | np.ndarray, args: Args, shared: bool = False) -> list[np.ndarray]:
    """-> Alice's and Bob's probabilities, each [alphas, seeds, observations, actions]."""
    if args.other_play:
        game = other_play(game)
    # In units of the payoffs' range, and without their offset, one step size serves every game.
    scale = reward_scale(game)
    offset = game.bob_reward.mean() if game.bob_moves.all() else 0.0
    game = game._replace(alice_reward=game.alice_reward / scale, bob_reward=(game.bob_reward - offset) / scale)
    _, alice_actions, bob_actions = game.bob_reward.shape
    shapes = (int(game.alice_sees.max()) + 1, alice_actions), (int(game.bob_sees.max()) + 1, bob_actions)
    # A coefficient's seeds depend on its value, not on which others are trained beside it.
    alpha_bits = np.array(alphas, np.float32).view(np.uint32)
    keys = jax.vmap(partial(jax.random.fold_in, jax.random.key(args.seed)))(alpha_bits)
    keys = jax.vmap(partial(jax.random.split, num=args.num_seeds))(keys)
    updates, episodes = (30_000, 0) if args.exact else (6000, args.num_episodes)
    policies = ascend(game, np.array(alphas) / scale, keys, shapes, shared, args.num_updates or updates, episodes)
    return [np.array(policy, float) for policy in policies]


# Scoring


class Sweep(NamedTuple):
    name: str
    game: Game
    rows: list[dict[str, Any]]  # of results.json
    policies: list[np.ndarray]


def greedy(probs: np.ndarray) -> np.ndarray:
    best = probs >= probs.max(-1, keepdims=True) - 1e-3
    return best / best.sum(-1, keepdims=True)


def cross_play(game: Game, alice: np.ndarray, bob: np.ndarray) -> np.ndarray:
    """[policies, observations, actions] -> the exact return of each greedy Alice with each greedy Bob."""
    return np.array([expected_return(game, one, greedy(bob)) for one in greedy(alice)])


def sweep(name: str, game: Game, alphas: Sequence[float] | np.ndarray, args: Args, shared: bool = False) -> Sweep:
    policies = train(game, alphas, args, shared)
    rows = []
    for alpha, alice, bob in zip(alphas, *policies, strict=True):
        scores = cross_play(game, alice, bob)
        own = np.eye(len(alice), dtype=bool)
        xp = scores[~own].mean() if len(alice) > 1 else None
        row = dict(game=name, ent_coef=float(alpha), sp=scores[own].mean(), xp=xp)
        if bob.shape[1] > 1:  # cat/dog: the share of seeds whose Bob guesses a pet from the light
            row["bob_breaks_symmetry"] = (greedy(bob)[:, :2, 2] < 1).any(-1).mean()
        else:
            alice = alice[:, 0]
            bob = bob[:, 0]
        rows.append(row | {"probs": list(zip(alice.tolist(), bob.tolist(), strict=True))})
    return Sweep(name, game, rows, policies)


def recipe(result: Sweep) -> dict[str, Any] | None:
    """Section 3: the row of the lowest coefficient at which XP equals SP, to a thousandth of the payoffs' range."""
    tolerance = 2e-3 * reward_scale(result.game)
    equal = [row for row in result.rows if row["xp"] is not None and abs(row["sp"] - row["xp"]) <= tolerance]
    return min(equal, key=lambda row: row["ent_coef"], default=None)


# The paper's experiments. For each game: the coefficients, and what the paper says from each of some of them on.

ENT_COEFS = {
    "matrix": (0.3, 0.5, 0.8, 1.0, 1.2, 1.4, 1.6, 2.0),
    "diagonal": (0.7, 0.9, 1.0, 1.1, 1.3, 1.5, 1.7, 2.0),
    "catdog": (3.0, 7.0, 7.3, 7.5, 7.7, 7.9, 8.1, 10.0, 13.0, 16.0, 20.0, 50.0),
}
CLAIMS: dict[str, dict[float, str]] = {
    "matrix": {0: "breaks the symmetry", 1.2: "symmetric: 1"},
    "diagonal": {0: "", 1.3: "if high enough: 1.5"},
    "catdog -3": {0: "breaks the symmetry", 7.5: "7, Bob still breaks it", 8.1: "7", 20: "if very high, bails: 1"},
    "catdog -8": {0: "never reveals, so never 2"},
}


def built_in(name: str, args: Args) -> Sweep:
    game = cat_dog(args.reveal_reward) if name == "catdog" else matrix_game(PAYOFFS[name])
    label = f"catdog {args.reveal_reward:g}" if name == "catdog" else name
    return sweep(label, game, args.ent_coefs or ENT_COEFS[name], args)


def all_games(args: Args) -> list[Sweep]:
    pets = [built_in("catdog", replace(args, reveal_reward=reward)) for reward in (-3, -8)]
    return [built_in("matrix", args), built_in("diagonal", args), *pets]


def table(methods: dict[str, list[Sweep]], claims: bool) -> str:
    """In Markdown: for each game, the scores and the recipe under each way of training."""
    lines = []
    for results in zip(*methods.values(), strict=True):
        said = CLAIMS.get(results[0].name, {}) if claims else {}
        kinds = {"sp": "SP", "xp": "XP", "bob_breaks_symmetry": "Bob breaks"}
        kinds = {key: title for key, title in kinds.items() if key in results[0].rows[0]}
        cells = [["alpha", *(f"{title}, {method}" for method in methods for title in kinds.values()), "the paper"]]
        for rows in zip(*(result.rows for result in results), strict=True):
            numbers = ["n/a" if row[key] is None else f"{row[key]:z.4g}" for row in rows for key in kinds]
            claim = [text for start, text in said.items() if start <= rows[0]["ent_coef"]]
            cells.append([f"{rows[0]['ent_coef']:g}", *numbers, claim[-1] if claim else ""])
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        if not said:
            widths.pop()  # which leaves out the paper's column
        cells.insert(1, ["-" * width for width in widths])
        lines += [f"### {results[0].name}", ""]
        lines += [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in cells]
        lines.append("")
        for method, result in zip(methods, results, strict=True):
            best = recipe(result)
            found = f"at alpha {best['ent_coef']:g}, with {best['sp']:.4g}" if best else "at none of these coefficients"
            lines.append(f"- Recipe, {method}: SP first equals XP {found}.")
        lines.append("")
    return "\n".join(lines)


# Figures


def draw_matrix(axes: Axes, result: Sweep, seeds: int) -> None:
    alice, bob = (policy[:, :seeds].reshape(-1, *policy.shape[2:]) for policy in result.policies)
    seeds = len(alice) // len(result.rows)
    labels = [f"{row['ent_coef']:.3g}" for row in result.rows]
    axes.figure.colorbar(axes.imshow(cross_play(result.game, alice, bob)), label="greedy return", shrink=0.8)
    ticks = np.arange(len(labels)) * seeds + (seeds - 1) / 2
    for edge in ticks[1:] - seeds / 2:
        axes.axhline(edge, color="white", linewidth=0.7)
        axes.axvline(edge, color="white", linewidth=0.7)
    axes.set_xticks(ticks, labels, rotation=90 if len(labels) > 8 else 0)
    axes.set_yticks(ticks, labels)
    axes.set_title(f"{result.name}: XP, {seeds} seeds a coefficient")
    axes.set(xlabel="second player's α", ylabel="first player's α")


def sweep_figure(result: Sweep) -> Figure:
    figure = Figure((11, 4.6), layout="constrained")
    left, right = figure.subplots(1, 2)
    for key, style in (("sp", "o--"), ("xp", "x-")):
        left.plot([row["ent_coef"] for row in result.rows], [row[key] for row in result.rows], style, label=key.upper())
    left.set(xlabel="entropy coefficient α", ylabel="greedy return")
    left.legend()
    draw_matrix(right, result, 5)
    return figure


def figure1(name: str, landscapes: tuple[float, float], args: Args) -> Figure:
    """With both players on softmax(t1, -t1, t2)."""
    game = matrix_game(PAYOFFS[name])
    alphas = np.linspace(0.05, 2, 79)
    figure = Figure((11, 9), layout="constrained")
    (limit, matrix), bottom = figure.subplots(2, 2)
    probs = train(game, alphas, replace(args, exact=True, num_seeds=1), shared=True)[0][:, 0]
    limit.plot(alphas, probs[:, 0, :2].max(-1), label="the likelier of actions 1 and 2")
    limit.plot(alphas, probs[:, 0, :2].min(-1), "--", label="the other")
    limit.plot(alphas, probs[:, 0, 2], label="action 3")
    limit.plot(alphas, expected_return(game, probs, probs), "k", label="return, not greedy")
    limit.set(title=f"{name}: the limiting policy", xlabel="entropy coefficient α", ylabel="probability, or return")
    limit.legend(loc="upper right")
    draw_matrix(matrix, sweep(name, game, ENT_COEFS[name], replace(args, num_seeds=5), shared=True), 5)

    grid = np.stack(np.meshgrid(np.linspace(-2.5, 2.5, 201), np.linspace(-2.5, 2.5, 201)), -1)
    objective = jax.jit(jax.vmap(exact_objective, (0, None, None)))  # In a one-round game, it is (4).
    trained_on = other_play(game) if args.other_play else game
    for axes, alpha in zip(bottom, landscapes, strict=True):
        height = np.reshape(objective(grid.reshape(-1, 2), trained_on, alpha), (201, -1))
        levels = height.max() - np.ptp(height) * np.linspace(1, 0, 25) ** 3  # close together near the top
        norm = matplotlib.colors.BoundaryNorm(levels, 256)
        figure.colorbar(axes.contourf(grid[..., 0], grid[..., 1], height, levels, norm=norm), format="%.3f")
        axes.plot(*grid[height >= height.max() - 2e-6].T, "r+", markersize=10)
        axes.set(title=f"objective (4) at α = {alpha}, and its maxima", xlabel="θ₁", ylabel="θ₂")
    return figure


def figure3(pets: list[Sweep]) -> Figure:
    figure = Figure((12, 5.2), layout="constrained")
    for axes, result in zip(figure.subplots(1, 2), pets, strict=True):
        draw_matrix(axes, result, 3)
    return figure


# Flags and output


def check(args: Args) -> None:
    require(not (args.game and args.payoffs), "give --game or --payoffs, not both")
    require(args.game or args.payoffs or not args.ent_coefs, "--ent-coefs needs a --game or --payoffs")
    require(not (args.other_play and args.payoffs), "--other-play needs known symmetries: use it with --game")
    require(args.reveal_reward == -3 or args.game == "catdog", "--reveal-reward needs --game catdog")
    require(abs(args.reveal_reward) < 1e15, "--reveal-reward must be a finite number below 1e15")
    require(all(0 <= alpha < 1e18 for alpha in args.ent_coefs), "--ent-coefs must be finite, and 0 or more")
    for name, (low, high) in dict(num_seeds=(1, 2000), num_updates=(1, 10**7), num_episodes=(1, 10**4)).items():
        value = getattr(args, name)
        require(value is None or low <= value <= high, f"{flag(name)} must be from {low} to {high:,}")
    episodes_a_run = 16 if args.exact else max(args.num_episodes, 16)
    episodes = args.num_seeds * (len(args.ent_coefs) or 12) * episodes_a_run
    sizes = "--num-seeds x --num-episodes x the number of --ent-coefs"
    require(episodes <= 2e6, f"{sizes} is {episodes:,}, and at most 2,000,000 are trained at once")
    require(len(args.ent_coefs) <= 500, "--ent-coefs takes at most 500 values")
    require(0 <= args.seed < 2**32, f"--seed must be from 0 to {2**32 - 1:,}")
    require_writable("--out", args.out)
    files.require_own_json(args.out / "results.json", "format", "recipe", "rows")
    pictures = ["sweep"] if args.game or args.payoffs else ["figure1", "diagonal", "figure3"]
    files.require_room(args.out, ["table.md", *(f"{name}.png" for name in pictures)])
    if args.track:
        require_login()


def track(args: Args, rows: list[dict[str, Any]], figures: list[str]) -> None:
    import wandb

    config = json.loads(json.dumps(asdict(args), default=str))
    columns = ["game", "ent_coef", "sp", "xp"]
    try:
        run = wandb.init(args.wandb_entity, args.wandb_project_name, args.out.resolve(), job_type="toys", config=config)
    except wandb.Error as error:
        raise because(f"the results are in {args.out}, but --track could not send them", error) from None
    with run:
        scores = wandb.Table(list(columns), [[row[name] for name in columns] for row in rows])
        run.log({"scores": scores} | {name: wandb.Image(str(args.out / f"{name}.png")) for name in figures})


def run(args: Args) -> None:
    check(args)
    method = "exact" if args.exact else "sampled"
    figures = {}
    if args.payoffs:
        payoffs = read_payoffs(args.payoffs)
        print(f"Read {payoffs.shape[0]} x {payoffs.shape[1]} payoffs:\n{payoffs}\n")
        game = matrix_game(payoffs)
        alphas = [float(f"{reward_scale(game) * x:.2g}") for x in (0.02, 0.05, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1, 1.5)]
        methods = {method: [sweep(args.payoffs.name, game, args.ent_coefs or alphas, args)]}
    elif args.game:
        methods = {method: [built_in(args.game, args)]}
    else:
        print("Training on the paper's four games.", file=sys.stderr)
        methods = {method: all_games(args)}
        if not args.exact:
            methods["exact"] = all_games(replace(args, exact=True))
        figures = {"figure1": figure1("matrix", (1.0, 1.2), args)}
        figures["diagonal"] = figure1("diagonal", (1.0, 1.4), replace(args, exact=True))  # Noise would break its tie.
        figures["figure3"] = figure3(methods[method][2:])
    figures = figures or {"sweep": sweep_figure(methods[method][0])}

    text = table(methods, claims=not args.other_play and not args.payoffs)
    print(text)
    rows = [row for result in methods[method] for row in result.rows]
    recipes = {result.name: (recipe(result) or {}).get("ent_coef") for result in methods[method]}
    results = dict(format=1, args=json.loads(json.dumps(asdict(args), default=str)), recipe=recipes, rows=rows)
    drawn = {f"{name}.png": figure for name, figure in figures.items()}
    files.write(args.out, {"table.md": text, **drawn}, results={"results.json": results})
    print(f"In {args.out}: results.json, table.md, {', '.join(drawn)}")
    if args.track:
        track(args, rows, list(figures))


def main() -> None:
    args = tyro.cli(Args)
    with as_script(), matplotlib.rc_context({"text.parse_math": False}):  # A file's name is text, whatever it holds.
        run(replace(args, ent_coefs=tuple(dict.fromkeys(args.ent_coefs))))


if __name__ == "__main__":
    main()
