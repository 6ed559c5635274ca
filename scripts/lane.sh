#!/usr/bin/env bash
# Install the wheel in dist/ into one lane's environment, and run that lane's tests away from the
# checkout. Usage: [LANE_PYTHON=3.10] scripts/lane.sh upstream|newest|light [pytest options]
set -euo pipefail
source "$(dirname "$0")/environments.sh"
lane=$1
shift
wheel=$(echo "$checkout"/dist/*.whl)
python=${LANE_PYTHON:-$checkout/.venv/bin/python}
env=$work/env

stack=(tests/ops tests/test_registry.py tests/models/*/test_drop_in.py
  tests/api/test_every_method.py tests/engine/test_checkpoints.py)
case $lane in
  upstream)
    env=$environments/upstream
    upstream_stack "$env"
    install_plainly "$env" "$wheel"
    tests=("${stack[@]}" tests/stand_in/test_accelerate.py)
    ;;
  newest)
    environment "$env" "$python" "$wheel[stack,onnx]" pytest
    tests=("${stack[@]}" tests/stand_in/test_stock_models.py tests/inference/test_released.py)
    ;;
  light)
    environment "$env" "$python" "$wheel[onnx]" pytest
    tests=(tests/{files,geometry,imagery,formats,datasets,scoring,tiling})
    ;;
  *)
    echo "The lanes are upstream, newest and light." >&2
    exit 2
    ;;
esac

cp -r tests scripts pyproject.toml "$work"
cd "$work"
[[ $lane == light ]] || "$env/bin/rs-plugins" env
# The CUDA source is no part of a wheel.
OMP_NUM_THREADS=1 "$env/bin/python" -m pytest -q -k "not cuda-source-on-cpu" "${tests[@]}" "$@"
