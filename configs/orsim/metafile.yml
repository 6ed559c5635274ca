Collections:
  - Name: ORSIm
    README: configs/orsim/README.md

# The README leads to the results.
Models:
  - Name: orsim_nwpu
    In Collection: ORSIm
    Config: configs/orsim/orsim_nwpu.py
    Metadata:
      Training Data: NWPU VHR-10
  - Name: orsim_quick
    In Collection: ORSIm
    Config: configs/orsim/orsim_quick.py
