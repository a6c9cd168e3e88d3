"""Frozen partners for a hacked trainer, inside its jitted rollout: see examples/best_response.patch."""

from hanabi_xp.evaluation.pool import LEARNER, Pool, Seating, load

__all__ = ["LEARNER", "Pool", "Seating", "load"]
