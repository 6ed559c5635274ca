"""A module for each label format, and one table of them."""
