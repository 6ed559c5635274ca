"""Detectors compared at equal steps: python -m scripts.accuracy TABLE --data NAME=DIR --out DIR"""
