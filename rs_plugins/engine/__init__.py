"""Datasets, transforms, loops, metrics and hooks: adapters between MMEngine and the rest."""
