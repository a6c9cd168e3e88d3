"""The toy games, against values computed independently from the expected update."""

import json
from functools import cache

import jax
import numpy as np
import pytest

import reinforce_toys as toys
from hanabi_xp import UserError
from tests.helpers import ROOT, assert_refusal, slow, wandb_history, wandb_records

ABOUT = pytest.approx
# (game, reveal reward): [(coefficients, SP, XP)]
KNOWN = {
    ("matrix", -3): [((0.3, 0.6, 1.0), 2, ABOUT(0, abs=0.3)), ((1.2,), 1, 1)],
    ("diagonal", -3): [((0.7, 1.1), 3, ABOUT(1.5, abs=0.25)), ((1.3, 2), 1.5, 1.5)],
    ("catdog", -3): [((7, 7.3), 10, ABOUT(0, abs=1.5)), ((7.5, 7.7, 7.9, 8.1, 16), 7, 7), ((20, 50), 1, 1)],
    ("catdog", -8): [((7.5,), 10, ABOUT(0, abs=1.5)), ((8, 8.5, 9, 10, 13, 16, 20, 50), 1, 1)],
}


@cache
def exact_rows(game, reward, seeds=48):
    alphas = tuple(alpha for alphas, _, _ in KNOWN[game, reward] for alpha in alphas)
    args = toys.Args(ent_coefs=alphas, num_seeds=seeds, reveal_reward=reward, exact=True)
    return {row["ent_coef"]: row for row in toys.built_in(game, args).rows}


@pytest.mark.parametrize("reward", [-3, -8])
def test_the_expected_update_gives_the_known_self_play_in_cat_dog(reward):
    """Its cross-play needs many seeds, and is among the slow tests."""
    known = {alpha: sp for alphas, sp, _ in KNOWN["catdog", reward] for alpha in alphas}
    assert {alpha: row["sp"] for alpha, row in exact_rows("catdog", reward, 2).items()} == known


@pytest.mark.parametrize("case", [("matrix", -3), ("diagonal", -3), *slow(("catdog", -3), ("catdog", -8))])
def test_the_expected_update_gives_the_known_scores(case):
    game, reward = case
    rows = exact_rows(game, reward)
    for alphas, sp, xp in KNOWN[game, reward]:
        for alpha in alphas:
            assert (alpha, rows[alpha]["sp"], rows[alpha]["xp"]) == (alpha, sp, xp)


def test_the_symmetric_policy_of_game_1():
    np.testing.assert_allclose(exact_rows("matrix", -3)[1.2]["probs"], [[[0.2785, 0.2785, 0.4430]] * 2] * 48, atol=1e-4)


def test_bob_breaks_the_symmetry_until_8_1():
    rows = exact_rows("catdog", -3, 2)
    assert [rows[alpha]["bob_breaks_symmetry"] for alpha in (7.5, 7.7, 7.9, 8.1, 16)] == [1, 1, 1, 0, 0]


@pytest.mark.parametrize(
    ("game", "reward", "alphas", "sps"),
    [
        ("matrix", -3, (0.5, 1.5, 2), [2, 1, 1]),
        ("catdog", -3, (6, 11, 30), [10, 7, 1]),
        pytest.param("catdog", -8, (6, 11, 30), [10, 1, 1], marks=pytest.mark.slow),
    ],
)
def test_sampled_training_agrees_away_from_the_thresholds(game, reward, alphas, sps):
    result = toys.built_in(game, toys.Args(ent_coefs=alphas, reveal_reward=reward))
    assert [row["sp"] for row in result.rows] == sps and [row["xp"] for row in result.rows[1:]] == sps[1:]
    assert result.rows[0]["xp"] < sps[0] / 2 and toys.recipe(result)["ent_coef"] == alphas[1]


def test_the_mean_sampled_gradient_is_the_exact_one_and_not_that_of_equation_4():
    rng = np.random.default_rng(0)
    game = jax.device_put(toys.cat_dog(-3))
    alpha = 5.0
    theta = [rng.normal(0, 1.5, (2, 4)), rng.normal(0, 1.5, (4, 3))]
    baselines = [rng.normal(size=2), rng.normal(size=4)]
    gradient = jax.jit(jax.vmap(jax.grad(toys.sampled_objective, has_aux=True), (None, None, None, None, 0)))
    samples = np.hstack(
        [x.reshape(200, -1) for x in gradient(theta, game, alpha, baselines, rng.random((200, 3, 4000)))[0]]
    )
    mean = samples.mean(0)
    sem = samples.std(0) / 200**0.5

    def equation_4(theta):
        alice, bob = map(jax.nn.softmax, theta)
        entropies = [jax.scipy.special.entr(policy).sum(-1) for policy in (alice, bob)]
        entropy = entropies[0] + (alice * game.bob_moves * entropies[1][game.bob_sees]).sum(-1)
        return toys.expected_return(game, alice, bob) + alpha * entropy.mean()

    def errors(objective):
        return np.abs(np.hstack([x.ravel() for x in jax.jit(jax.grad(objective))(theta)]) - mean) / sem

    assert errors(lambda theta: toys.exact_objective(theta, game, alpha)).max() < 4 < 10 < errors(equation_4).max()


@pytest.mark.parametrize(("game", "reward", "alpha", "score"), [("catdog", -8, 3, 2), ("diagonal", -3, 0.7, 1.5)])
def test_other_play(game, reward, alpha, score):
    (row,) = toys.built_in(game, toys.Args(ent_coefs=(alpha,), reveal_reward=reward, exact=True, other_play=True)).rows
    assert row["sp"] == row["xp"] == score


def test_a_users_game_from_the_command_line(run, tmp_path):
    (tmp_path / "$a_.csv").write_text("1000003,1000000,1000000\n1000000,1000000,1000001\n")
    flags = "--ent-coefs 0.5 --num-seeds 2 --track --out".split()
    assert run(toys, "--payoffs", tmp_path / "$a_.csv", *flags, tmp_path) == 0
    (row,) = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert (row["ent_coef"], row["sp"], row["xp"]) == (0.5, 1000003, 1000003)
    assert [len(player) for player in row["probs"][1]] == [2, 3]
    assert wandb_history(*wandb_records(tmp_path))[0]["sweep._type"] == "image-file"


@pytest.mark.slow
def test_with_no_flags_it_draws_the_papers_figures(run, tmp_path):
    assert run(toys, "--out", tmp_path) == 0
    assert {path.stem for path in tmp_path.glob("*.png")} == {"figure1", "diagonal", "figure3"}
    assert "Recipe, exact: SP first equals XP at alpha 7.5, with 7." in (tmp_path / "table.md").read_text()


FORMS = [
    "2.5,-2,1\n0,3,1000",
    "\ufeff2.5\t\u22122\t1\r\n\r\n0\t3\t1e3\r\n",
    "  2.5  -2  1\n  0  3  1000\n",
    "2,5;-2;1\n;;\n0;3;1000\n",
    '"2.5",-2,1\n0,3,1000\n',
    "a,b,c\n2.5,-2,1\n0,3,1000\n",
    "My game, version 2\n,a,b,c\nup,2.5,-2,1\ndown,0,3,1000\n",
    "Game 1\na b c\nup 2.5 -2 1\ndown 0 3 1000\n",
    "Titel;;;\nA\\B;a;b;c\nx;2,5;-2;1;\ny;0;3;1000;\n",
    ",0,1,2\n0,2.5,-2,1\n1,0,3,1000\n",
    "2.5\t-2\t1\n0\t3\t1000".encode("utf-16"),
]


def read(tmp_path, text):
    (tmp_path / "game.txt").write_bytes(text if isinstance(text, bytes) else text.encode())
    return toys.read_payoffs(tmp_path / "game.txt").tolist()


@pytest.mark.parametrize("text", FORMS)
def test_payoffs_are_read_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == [[2.5, -2, 1], [0, 3, 1000]]


def test_matrices_that_only_look_like_something_else_are_read(tmp_path):
    assert read(tmp_path, "1,5;2,5\n0,5;1,5") == [[1.5, 2.5], [0.5, 1.5]]
    assert read(tmp_path, "0,1\n1,0") == [[0, 1], [1, 0]]
    assert read(tmp_path, "1,2,3\n4,5,6\n7,8,9")[0] == [1, 2, 3]
    assert len(read(tmp_path, "a,0,0,3\nb,0,1,0\nc,1,0,0\nd,1,1,2")) == 4


def test_the_example_payoffs_are_read():
    assert toys.read_payoffs(ROOT / "examples" / "payoffs.csv").shape == (3, 3)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("1,2\n\n3,4,5", 3),
        ("1,2,3\n4,,6", 2),
        ("x,2,3\n4,5,6", 1),
        ("a,1,2\nb,1,2,3", 2),
        ("1 2\nnan 4", 2),
        ("1,2\n3,1e999", 2),
        ("1,5;2\n3.5;4", 2),
        ("1\t2\n1,000\t4", 2),
        ("1.000;2\n3;4", 1),
        ("0,1,2\n2,0,0\n0,2,0\n0,0,1", 1),
        ("me,a,b\n1,2,0\n2,0,2", 2),
        ("a,1,2\nb,3,4\nTotal,4,6", 3),
        ("3,3 0,0\n0,0 2,2", 1),
        ("3,3;0,5\n5,0;1,1", 1),
        (',a,b\nx,"2,1","0,0"\ny,"0,0","1,2"', 2),
        (",a,b,Total\nx,1,2,3\ny,3,4,7", 1),
        ("Game\na b Sum\nx 1 2 3\ny 3 4 7", 2),
        ("a,1,2\nb,3,4\nGrand total,4,6", 3),
        ("1,2\n3,4\n\n5,6\n7,8", 4),
        ("1 2\n3 4\n# game 2\n5 6\n7 8", 3),
        ("0,1\n3,0\n0,2\n", 1),  # pandas, with no index
        ("0,1,2\n3,0,1\n0,2,1\n", 1),
        ("0,0,3\n0,1,0\n1,0,0\n1,1,2\n", 1),  # a row for each pair of actions
        ("a,b,r\n1,1,3\n1,2,0\n2,1,0\n2,2,2\n", 2),
        (",a,b,r\n0,0,0,3\n1,0,1,0\n2,1,0,0\n3,1,1,2\n", 2),
        ("row,column,payoff\n0,0,3\n1,1,2\n", 1),
        ("up,0,3\nup,1,0\ndown,0,0\ndown,1,2\n", 1),
        ("1,5 2,5\n0,5 1,5", 1),
        ("1,1\n" * 33, 33),
        ("1," * 33, 1),
    ],
)
def test_a_bad_payoff_file_is_refused_by_line(tmp_path, text, line):
    with pytest.raises(UserError, match=rf"game.txt, line {line}\b"):
        read(tmp_path, text)


@pytest.mark.parametrize(
    "flags",
    [
        "--ent-coefs nan --game matrix",
        "--num-seeds 0",
        "--reveal-reward -8",
        "--other-play --payoffs x",
        "--num-seeds 2000 --num-episodes 10000",
    ],
)
def test_a_bad_flag_is_named(run, tmp_path, flags):
    assert_refusal(run(toys, *flags.split(), "--out", tmp_path / "out"), flags.split()[0])
    assert not (tmp_path / "out").exists()
