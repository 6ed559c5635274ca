#!/usr/bin/env bash
# Install the wheel in dist/ into one lane's environment, and run that lane's tests away from the
# checkout. Usage: [LANE_PYTHON=3.10] scripts/lane.sh upstream|newest|light|consumers [pytest options]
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
  consumers)
    # None of these tools is part of the project. Their pins disagree, so each is installed in turn.
    environment "$env" "$python" "$wheel[stack]" pytest ultralytics pycocotools
    for tool in datumaro labelme x-anylabeling-cvhub; do
      uv pip install --python "$env/bin/python" "$tool"
    done
    export QT_QPA_PLATFORM=offscreen YOLO_OFFLINE=true YOLO_CONFIG_DIR=$work
    tests=(tests/consumers/check_formats.py)
    ;;
  *)
    echo "The lanes are upstream, newest, light and consumers." >&2
    exit 2
    ;;
esac

cp -r tests scripts pyproject.toml "$work"
cd "$work"
[[ $lane == light ]] || "$env/bin/rs-plugins" env
# The CUDA source is no part of a wheel.
OMP_NUM_THREADS=1 "$env/bin/python" -m pytest -q -k "not cuda-source-on-cpu" "${tests[@]}" "$@"
