"""From a folder to a Dataset: pairing, splits, leaks, checks and conversion."""
