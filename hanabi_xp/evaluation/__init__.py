"""Policies, seatings, play and statistics -> results."""
