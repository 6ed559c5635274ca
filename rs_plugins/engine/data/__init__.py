"""The training dataset and its transforms."""
