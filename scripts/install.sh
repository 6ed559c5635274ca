#!/usr/bin/env bash
# Install the checkout and its dependencies into .venv, for this machine's GPUs.
set -euo pipefail
source "$(dirname "$0")/uv.sh"
export VIRTUAL_ENV=$PWD/.venv

# The newest CUDA that the driver runs, if there is a driver.
cuda=$(nvidia-smi 2>/dev/null | sed -nE 's/.*CUDA[A-Z ]* Version: *([0-9]+).*/\1/p' | head -n 1) || true
if [[ $cuda && ${RS_PLUGINS_CUDA_ARCH:-} != none ]]; then
  nvcc=$(PATH="${CUDA_HOME:+$CUDA_HOME/bin:}$PATH:/usr/local/cuda/bin" command -v nvcc) || true
  release=$([[ $nvcc ]] && "$nvcc" --version | sed -nE 's/.*release ([0-9]+).*/\1/p') || true
  if ((cuda >= 12)) && ((${release:-0} < 12 || release > cuda)); then
    echo "Fetching an nvcc that fits this driver." >&2
    CUDA_HOME=$(toolchain "cuda$((cuda > 12 ? 13 : 12))")
    export CUDA_HOME
  fi
  # The package index's own torch needs a CUDA 13 driver.
  ((cuda >= 13)) || export UV_TORCH_BACKEND=${UV_TORCH_BACKEND:-auto}
fi

# The kernels compile while the packages download.
uv pip install --no-deps --reinstall-package rs-plugins --editable . &
kernels=$!
uv pip install --constraints constraints.txt --requirements pyproject.toml --all-extras
wait "$kernels"

# This checks the install. It also compiles what a run imports, which uv leaves to the first one.
env -u PYTHONDONTWRITEBYTECODE .venv/bin/rs-plugins env
