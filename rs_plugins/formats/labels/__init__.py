"""A module for each label format. ``table`` lists them all."""
