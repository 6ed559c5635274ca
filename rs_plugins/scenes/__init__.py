"""Whole scenes in, objects out, for any callable that detects on arrays."""
