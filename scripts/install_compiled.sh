#!/usr/bin/env bash
# Install the checkout into .venv-compiled, with OneDL's compiled mmcv and the benchmarks' peers.
set -euo pipefail
source "$(dirname "$0")/uv.sh"
export VIRTUAL_ENV=$PWD/.venv-compiled

[[ -d $VIRTUAL_ENV ]] || uv venv --seed --python .venv/bin/python "$VIRTUAL_ENV"
# mmcv does not compile against a later torch.
uv pip install --requirements pyproject.toml torch==2.11.0 torchvision==0.26.0 numpy==2.2.6 \
  setuptools==80.9.0 wheel ninja psutil onedl-mmengine==0.10.12 onedl-mmdetection==3.5.1 \
  onedl-mmrotate==1.2.1 onedl-mim opencv-python-headless timm pytest powerboxes
mmcv=$(scripts/build_mmcv.sh "$VIRTUAL_ENV/bin/python" 2.3.6)
uv pip install "$mmcv"
uv pip install --no-deps dotadevkit==1.3.0 --editable .
