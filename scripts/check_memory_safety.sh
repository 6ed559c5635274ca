#!/usr/bin/env bash
# Run the op tests with the CPU kernels built under AddressSanitizer. Needs Linux and GCC.
set -euo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-$PWD/.venv/bin/python}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r ops rs_plugins tests setup.py pyproject.toml README.md LICENSE "$work"
cd "$work"
rm -f rs_plugins/_kernels*
RS_PLUGINS_CUDA_ARCH=none CFLAGS=-fsanitize=address CXXFLAGS=-fsanitize=address LDFLAGS=-fsanitize=address \
  "$python" setup.py --quiet build_ext --inplace
nm --dynamic rs_plugins/_kernels* | grep __asan_report >/dev/null

# libstdc++ is preloaded too, or the sanitizer cannot follow torch's exceptions.
LD_PRELOAD="$(c++ -print-file-name=libasan.so) $(c++ -print-file-name=libstdc++.so)" ASAN_OPTIONS=detect_leaks=0 \
  "$python" -m pytest -q tests/ops -k "not cuda and not opcheck"
