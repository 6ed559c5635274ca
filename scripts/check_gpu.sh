#!/usr/bin/env bash
# Build the kernels, test them on CUDA against the CPU, time them, and train and predict the demo.
# It needs torch, torchvision, nvcc and a C++ compiler, and no network.
#
#   scripts/check_gpu.sh --prepare WHEELS    beforehand, with a network and the same Python version
#   scripts/check_gpu.sh OUT [WHEELS]        writes its figures into OUT
#
# Without a GPU it is a dry run on the CPU, and ends with status 3 if all else passes.
set -euo pipefail
python=${PYTHON:-python3}
checkout=$(realpath "$(dirname "$0")/..")

if [[ ${1:?Name a folder for the figures.} == --prepare ]]; then
  # All that the stack needs but torch, torchvision and what those two bring.
  theirs='torch|torchvision|triton|nvidia-.*|cuda-.*|numpy|pillow|sympy|mpmath|networkx|fsspec'
  tools='mkdocs.*|mypy|ruff|import-linter|grimp|openvino.*|onnx.*|opencv-python|openmim'
  "$python" -m pip download --quiet --no-deps --dest "$2" \
    --requirement <(grep -viE "^($theirs|$tools)==" "$checkout/constraints.txt")
  exit
fi
out=$(realpath -m "$1")
wheels=${2:+$(realpath "$2")}
mkdir -p "$out"

if capability=$("$python" -c "import torch; print('sm_%d%d' % torch.cuda.get_device_capability())" 2>/dev/null); then
  export RS_PLUGINS_CUDA_ARCH=${RS_PLUGINS_CUDA_ARCH:-$capability}
else
  echo "torch sees no GPU: the CUDA kernels will be compiled, but not run on one." >&2
  export RS_PLUGINS_CUDA_ARCH=${RS_PLUGINS_CUDA_ARCH:-sm_80}
fi

# Built in a copy, so that the library of an existing install is not replaced. Without
# pyproject.toml, whose newer fields an older setuptools refuses.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export RS_PLUGINS_SHARED=${RS_PLUGINS_SHARED:-$checkout/../shared}
cp -r "$checkout"/{ops,rs_plugins,configs,scripts,tests,setup.py} "$work"
cd "$work"
rm -f rs_plugins/_kernels*
"$python" setup.py --quiet build_ext --inplace
cp "$checkout/pyproject.toml" .
"$python" -c "from rs_plugins import native; raise SystemExit(0 if native.has_cuda_kernels() else 'nvcc was not found')"
if [[ $wheels ]]; then
  "$python" -m pip install --quiet --no-index --no-deps --no-compile --target packages "$wheels"/*.whl
  export PYTHONPATH=$work/packages${PYTHONPATH:+:$PYTHONPATH}
fi

# A failing part should not cost the others: a GPU may not be at hand again soon.
status=0
part() { "$python" -m "${@:2}" 2>&1 | tee -a "$out/$1" || status=1; }
rm -f "$out"/{env.txt,tests.txt,ops.md,demo.txt}
part env.txt rs_plugins env
# With a GPU, a skipped case is a failure. Without, each is listed with its reason.
part tests.txt pytest -q -rs tests/ops tests/engine/test_devices.py \
  ${capability:+--no-skips -k "not cuda-source-on-cpu and not realdata"}
part ops.md scripts.bench.gpu_ops
part demo.txt rs_plugins demo --out demo
part demo.txt rs_plugins predict demo/model.pth demo/data/val/images --out demo/found
part demo.txt rs_plugins score demo/found demo/data/val
cp demo/{metrics.json,detections.png} "$out" || status=1
[[ $capability || $status != 0 ]] || status=3
exit $status
