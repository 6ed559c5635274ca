"""Whole-or-nothing output, text, and the limits on both."""
