Collections:
  - Name: APE
    README: configs/ape/README.md
    Paper:
      Title: "Adaptive Period Embedding for Representing Oriented Objects in Aerial Images"

# The README leads to the results.
Models:
  - Name: ape_demo
    In Collection: APE
    Config: configs/ape/ape_demo.py
  - Name: ape_quick
    In Collection: APE
    Config: configs/ape/ape_quick.py
  - Name: ape_r50_pafpn_18e_dota
    In Collection: APE
    Config: configs/ape/ape_r50_pafpn_18e_dota.py
    Metadata:
      Training Data: DOTA-v1.0
  - Name: ape_x101_pafpn_ms_18e_dota15
    In Collection: APE
    Config: configs/ape/ape_x101_pafpn_ms_18e_dota15.py
    Metadata:
      Training Data: DOTA-v1.5
