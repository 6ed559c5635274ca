#!/usr/bin/env bash
# Print the path of an onedl-mmcv wheel that fits the given Python's torch.
# mmcv is published as source only, so the wheel is built once and kept in the user's cache.
set -euo pipefail
python=$(realpath -s "$1")
version=$2

key=$("$python" - <<'PY'
import platform, sys, torch
device = "cuda" if torch.cuda.is_available() else "cpu"
print(f"torch{torch.__version__}-{sys.implementation.cache_tag}-{platform.machine()}-{device}")
PY
)
cache="${XDG_CACHE_HOME:-$HOME/.cache}/rs-plugins/mmcv$version-$key"

if ! compgen -G "$cache/*.whl" >/dev/null; then
  echo "Building mmcv $version. This takes some minutes, once; the wheel is kept in $cache" >&2
  work=$(mktemp -d)
  trap 'rm -rf "$work"' EXIT
  (
    cd "$work"
    "$python" -m pip download --quiet --no-deps --no-build-isolation --no-binary onedl-mmcv "onedl-mmcv==$version"
    tar xf ./*.tar.gz --strip-components=1

    # Parsing torch's headers is most of the work, so the sixty dispatch stubs become one file.
    stubs=mmcv/ops/csrc/pytorch
    for stub in "$stubs"/*.cpp; do
      [[ $stub == */pybind.cpp ]] && continue
      mv "$stub" "$stub.inc"
      echo "#include \"${stub##*/}.inc\""
    done >stubs.txt
    mv stubs.txt "$stubs/all_stubs.cpp"

    # Setting these flags drops the default optimisation level, so it is given again.
    PATH="$(dirname "$python"):$PATH" MAX_JOBS=$(getconf _NPROCESSORS_ONLN) \
      CFLAGS="-O3 -DNDEBUG -g0" CXXFLAGS="-O3 -DNDEBUG -g0" \
      "$python" -m pip wheel --quiet --no-deps --no-build-isolation --wheel-dir wheel .
    mkdir -p "$cache"
    # Copy, then rename: an interrupted build must not leave half a wheel to be found later.
    wheel=$(basename wheel/*.whl)
    cp "wheel/$wheel" "$cache/partial"
    mv "$cache/partial" "$cache/$wheel"
  ) >&2
fi
compgen -G "$cache/*.whl"
