"""Muon, the EMA of the weights, and mixed precision."""
