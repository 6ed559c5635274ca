#!/usr/bin/env bash
# Build the kernels, test them on CUDA against the CPU, and time them.
# Needs torch, nvcc, a C++ compiler and pytest; no network. Without a GPU it is a dry run on the CPU.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}

if capability=$("$python" -c "import torch; print('sm_%d%d' % torch.cuda.get_device_capability())" 2>/dev/null); then
  export RS_PLUGINS_CUDA_ARCH=${RS_PLUGINS_CUDA_ARCH:-$capability}
else
  echo "torch sees no GPU: the CUDA kernels will be compiled, but not run on one." >&2
  export RS_PLUGINS_CUDA_ARCH=${RS_PLUGINS_CUDA_ARCH:-sm_80}
fi

# Built in a copy, so that the library of an existing install is not replaced.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export RS_PLUGINS_SHARED=${RS_PLUGINS_SHARED:-$PWD/../shared}
cp -r ops rs_plugins scripts tests setup.py pyproject.toml README.md LICENSE "$work"
cd "$work"
rm -f rs_plugins/ops/_kernels*
"$python" setup.py --quiet build_ext --inplace
"$python" -c "from rs_plugins.ops import native; raise SystemExit(0 if native.has_cuda_kernels() else 'nvcc was not found')"

# A failing test should not cost the timings: a GPU may not be at hand again soon.
status=0
"$python" -m pytest -q tests/ops ${capability:+-k "not cuda-source-on-cpu"} || status=$?
"$python" -m scripts.bench.gpu_ops || status=$?
exit $status
