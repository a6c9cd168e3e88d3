import pytest


@pytest.fixture
def partner(tmp_path):
    """A partner file with these logits. `turn` counts in its memory, and `move` is each action's number."""

    def write(logits, memory="turn + 1"):
        path = tmp_path / f"partner{len(list(tmp_path.glob('*.py')))}.py"
        path.write_text(
            "import jax.numpy as jnp\n"
            "def make_policy(env, args):\n"
            "    def apply(params, turn, obs, legal):\n"
            "        move = jnp.arange(env.num_moves)\n"
            f"        return {memory}, 0.0 * legal + ({logits})\n"
            "    return lambda size: jnp.zeros((size, 1)), apply\n"
        )
        return path

    return write


@pytest.fixture
def coder(tmp_path):
    """A partner with one convention: its hint of red, or of a 1, says that the card in the given place is playable."""

    def write(kind, place):
        path = tmp_path / f"{kind}{place}.py"
        path.write_text(f"SIGNAL, PLACE = {dict(color=0, rank=5)[kind]}, {place}\n" + CODER)
        return path

    return write


CODER = """
import jax.numpy as jnp

def make_policy(env, args):
    def apply(params, carry, obs, legal):
        move, height = jnp.arange(21), obs[:, 167:192].reshape(-1, 5, 5) @ jnp.arange(1, 6)
        card = obs[:, 25 * PLACE : 25 * PLACE + 25].reshape(-1, 5, 5)
        fits = (card * (jnp.arange(5) == height[..., None])).sum((1, 2))[:, None]
        told = obs[:, 261 + SIGNAL][:, None]  # the last move's hint
        idle = (move == 0) + 0.5 * (move > 15) - (move // 5 == 1)
        return carry, 9 * told * (move == 5 + PLACE) + (8 * fits - 4) * (move == 10 + SIGNAL) + idle

    return lambda size: (), apply
"""
