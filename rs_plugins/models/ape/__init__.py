"""Adaptive Period Embedding and length-independent IoU (Zhu, Du and Wu)."""
