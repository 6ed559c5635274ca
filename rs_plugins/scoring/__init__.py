"""Scoring detections and counts: official protocols, thresholds and error analysis."""
