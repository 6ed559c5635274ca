"""Detectors on equal terms: python -m scripts.accuracy TABLE --data NAME=DIR --out DIR"""
