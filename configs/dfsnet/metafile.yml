Collections:
  - Name: DFSNet
    README: configs/dfsnet/README.md

# The README leads to the results.
Models:
  - Name: dfsnet_aligned_r50_fpn_2x_dota
    In Collection: DFSNet
    Config: configs/dfsnet/dfsnet_aligned_r50_fpn_2x_dota.py
    Metadata:
      Training Data: DOTA-v1.0
  - Name: dfsnet_deformable_aligned_r50_fpn_2x_dota
    In Collection: DFSNet
    Config: configs/dfsnet/dfsnet_deformable_aligned_r50_fpn_2x_dota.py
    Metadata:
      Training Data: DOTA-v1.0
  - Name: dfsnet_deformable_r50_fpn_2x_dota
    In Collection: DFSNet
    Config: configs/dfsnet/dfsnet_deformable_r50_fpn_2x_dota.py
    Metadata:
      Training Data: DOTA-v1.0
  - Name: dfsnet_plain_r50_fpn_2x_dota
    In Collection: DFSNet
    Config: configs/dfsnet/dfsnet_plain_r50_fpn_2x_dota.py
    Metadata:
      Training Data: DOTA-v1.0
  - Name: dfsnet_quick
    In Collection: DFSNet
    Config: configs/dfsnet/dfsnet_quick.py
  - Name: dfsnet_r50_fpn_2x_dota
    In Collection: DFSNet
    Config: configs/dfsnet/dfsnet_r50_fpn_2x_dota.py
    Metadata:
      Training Data: DOTA-v1.0
