Import:
  - configs/ape/metafile.yml
  - configs/aspdnet/metafile.yml
  - configs/best/metafile.yml
  - configs/dfsnet/metafile.yml
  - configs/fast/metafile.yml
  - configs/orsim/metafile.yml
  - configs/rfl/metafile.yml
