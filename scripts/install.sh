#!/usr/bin/env bash
# Install the checkout and its dependencies into the environment $1, for this machine's GPUs.
set -euo pipefail
cd "$(dirname "$0")/.."
export VIRTUAL_ENV=$1
uv=$1/bin/uv

# uv does not read pip's settings.
if index=$("$1/bin/python" -m pip config get global.index-url 2>/dev/null) || index=${PIP_INDEX_URL:-}; [[ $index ]]; then
  export UV_DEFAULT_INDEX=${UV_DEFAULT_INDEX:-$index}
fi

# The newest CUDA that the driver runs, if there is a driver.
cuda=$(nvidia-smi 2>/dev/null | sed -nE 's/.*CUDA[A-Z ]* Version: *([0-9]+).*/\1/p' | head -n 1) || true
if [[ $cuda && ${RS_PLUGINS_CUDA_ARCH:-} != none ]]; then
  nvcc=$(PATH="${CUDA_HOME:+$CUDA_HOME/bin:}$PATH:/usr/local/cuda/bin" command -v nvcc) || true
  release=$([[ $nvcc ]] && "$nvcc" --version | sed -nE 's/.*release ([0-9]+).*/\1/p') || true
  if ((cuda >= 12)) && ((${release:-0} < 12 || release > cuda)); then
    echo "Fetching an nvcc that fits this driver." >&2
    CUDA_HOME=$("$uv" run --quiet --no-project --with py-rattler python scripts/toolchain.py "cuda$((cuda > 12 ? 13 : 12))")
    export CUDA_HOME
  fi
  # The package index's own torch needs a CUDA 13 driver.
  ((cuda >= 13)) || export UV_TORCH_BACKEND=${UV_TORCH_BACKEND:-auto}
fi

# The kernels compile while the packages download.
"$uv" pip install --quiet --no-deps --reinstall-package rs-plugins --editable . &
kernels=$!
"$uv" pip install --quiet --constraints constraints.txt --requirements pyproject.toml --all-extras
wait "$kernels"
