"""Reduced Focal Loss (Sergievskiy and Ponamarev 2019), and parts of its xView detector."""
