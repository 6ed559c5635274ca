"""Runners, which turn tiles into raw network output without torch."""
