"""Detections, map layers, counts, submissions and pictures."""
