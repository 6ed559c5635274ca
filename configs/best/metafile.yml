Collections:
  - Name: Best
    README: configs/best/README.md

# The README leads to the results.
Models:
  - Name: best_convnext_t_ms_18e_dota
    In Collection: Best
    Config: configs/best/best_convnext_t_ms_18e_dota.py
    Metadata:
      Training Data: DOTA-v1.0
  - Name: best_quick
    In Collection: Best
    Config: configs/best/best_quick.py
  - Name: best_gpu
    In Collection: Best
    Config: configs/best/best_gpu.py
