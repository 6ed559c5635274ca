"""Compare detectors under one recipe: python -m scripts.accuracy TABLE --data NAME=DIR --out DIR"""
