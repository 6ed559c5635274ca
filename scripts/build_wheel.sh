#!/usr/bin/env bash
# Build an sdist into dist/, and from it a manylinux wheel with the CPU's and the GPU's kernels.
set -euo pipefail
source "$(dirname "$0")/uv.sh"
kit=$(toolchain portable)
work=$(mktemp -d)
# mim would take a leftover egg-info for the installed package, and then not find our tools.
trap 'rm -rf "$work" rs_plugins.egg-info' EXIT

compiler=$kit/bin/$(uname -m)-conda-linux-gnu
# The compiler's own C++ library is newer than an old system's, so it is linked in.
PATH="$kit/bin:$PATH" CUDA_HOME=$kit CC=$compiler-gcc CXX=$compiler-g++ \
  NVCC_APPEND_FLAGS="-Xcompiler=-static-libstdc++,-static-libgcc -Xlinker=--exclude-libs,ALL" \
  uv build --python .venv/bin/python --out-dir "$work"

tool() { uv run --no-project --with auditwheel --with patchelf --with wheel "$@" >>"$work/log"; }
# OpenMP comes under its own name, so that torch and the kernels share one pool of threads.
tool wheel unpack --dest "$work/open" "$work"/*.whl
package=$(echo "$work"/open/*/rs_plugins)
cp -L "$kit/lib/libgomp.so.1" "$package"
tool patchelf --force-rpath --set-rpath '$ORIGIN' "$package"/_kernels*.so "$package/libgomp.so.1"
tool wheel pack --dest-dir "$work" "$work"/open/*
rm -rf dist
tool auditwheel repair --exclude libgomp.so.1 --wheel-dir dist "$work"/*.whl
cp "$work"/*.tar.gz dist
ls dist/*.whl
