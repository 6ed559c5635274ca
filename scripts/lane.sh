#!/usr/bin/env bash
# Install the wheel in dist/ into one lane's environment, and run that lane's tests away from the
# checkout. Usage: scripts/lane.sh onedl|upstream|bare [pytest options]
set -euo pipefail
source "$(dirname "$0")/environments.sh"
lane=$1
shift
env="$environments/$lane"

ops=(tests/ops)
drop_ins=(tests/test_registry.py tests/test_accelerate.py tests/models/*/test_drop_in.py)
case $lane in
  onedl)
    # `make test` runs everything else on this stack.
    copy_of_stack "$env"
    tests=("${ops[@]}" tests/api/test_every_method.py)
    ;;
  upstream)
    upstream_stack "$env"
    tests=("${ops[@]}" "${drop_ins[@]}" tests/api/test_every_method.py tests/engine/test_checkpoints.py)
    ;;
  bare)
    bare_torch "$env"
    tests=("${ops[@]}" tests/cli/test_file_commands.py)
    ;;
  *)
    echo "The lanes are onedl, upstream and bare." >&2
    exit 2
    ;;
esac
install_plainly "$env" "$checkout"/dist/*.whl

cp -r tests scripts pyproject.toml "$work"
cd "$work"
# The CUDA source is no part of a wheel.
"$env/bin/python" -m pytest -q -k "not cuda-source-on-cpu" "${tests[@]}" "$@"
if [[ $lane == bare ]]; then
  "$env/bin/python" -m scripts.bench.torchvision_iou
fi
