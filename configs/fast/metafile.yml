Collections:
  - Name: Fast
    README: configs/fast/README.md

# The README leads to the results.
Models:
  - Name: fast_dota
    In Collection: Fast
    Config: configs/fast/fast_dota.py
    Metadata:
      Training Data: DOTA-v1.0
  - Name: fast_quick
    In Collection: Fast
    Config: configs/fast/fast_quick.py
  - Name: points_quick
    In Collection: Fast
    Config: configs/fast/points_quick.py
