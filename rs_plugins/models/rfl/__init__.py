"""Reduced Focal Loss (Sergievskiy and Ponamarev 2019), and the detector that it won with."""
