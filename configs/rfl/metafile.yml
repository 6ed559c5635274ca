Collections:
  - Name: Reduced Focal Loss
    README: configs/rfl/README.md
    Paper:
      Title: "Reduced Focal Loss: 1st Place Solution to xView Object Detection in Satellite Imagery"

# The README leads to the results.
Models:
  - Name: rfl_cross_entropy_r50_fpn_180k_xview
    In Collection: Reduced Focal Loss
    Config: configs/rfl/rfl_cross_entropy_r50_fpn_180k_xview.py
    Metadata:
      Training Data: xView
  - Name: rfl_focal_r50_fpn_180k_xview
    In Collection: Reduced Focal Loss
    Config: configs/rfl/rfl_focal_r50_fpn_180k_xview.py
    Metadata:
      Training Data: xView
  - Name: rfl_quick
    In Collection: Reduced Focal Loss
    Config: configs/rfl/rfl_quick.py
  - Name: rfl_r50_fpn_180k_xview
    In Collection: Reduced Focal Loss
    Config: configs/rfl/rfl_r50_fpn_180k_xview.py
    Metadata:
      Training Data: xView
  - Name: rfl_undersampled_r50_fpn_180k_xview
    In Collection: Reduced Focal Loss
    Config: configs/rfl/rfl_undersampled_r50_fpn_180k_xview.py
    Metadata:
      Training Data: xView
  - Name: rfl_continuous_r50_fpn_180k_xview
    In Collection: Reduced Focal Loss
    Config: configs/rfl/rfl_continuous_r50_fpn_180k_xview.py
    Metadata:
      Training Data: xView
  - Name: rfl_fine_tune_r50_fpn_20k_xview
    In Collection: Reduced Focal Loss
    Config: configs/rfl/rfl_fine_tune_r50_fpn_20k_xview.py
    Metadata:
      Training Data: xView
