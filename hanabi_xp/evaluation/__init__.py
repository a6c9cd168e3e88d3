"""Policies, seatings, play and statistics -> results."""

from hanabi_xp.upgrade import moved_module as __getattr__  # noqa: F401
