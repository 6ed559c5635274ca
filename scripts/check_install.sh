#!/usr/bin/env bash
# Install as users do, away from the checkout: from the wheel in dist/ and from a git URL, beside a
# torch that is already there. Each is followed by a training through mim. Needs `make wheel`.
set -euo pipefail
source "$(dirname "$0")/environments.sh"

# A repository of the files as they stand, so that uncommitted work is checked too.
mkdir "$work/repository"
git ls-files -z --cached --others --exclude-standard |
  tar --create --null --ignore-failed-read --files-from - | tar --extract -C "$work/repository"
cd "$work/repository"
git init --quiet
git add --all
git -c user.name=check -c user.email=check@localhost commit --quiet --message "The files as they stand"

environment "$work/env" "${LANE_PYTHON:-$checkout/.venv/bin/python}" "torch==2.11.*" "torchvision==0.26.*"
export PATH="$work/env/bin:$PATH"
mkdir "$work/elsewhere"
cd "$work/elsewhere"

train_by_bare_name() {
  mim train rs_plugins ape_demo.py --data out/demo/data --work-dir "$1" --steps 2 \
    --from out/demo/model.pth
  rs-plugins predict "$1/model.pth" out/demo/data/val/images --out "$1/found"
}

install_plainly "$work/env" "$(echo "$checkout"/dist/*.whl)[stack]"
rs-plugins demo
python -c "import json; assert json.load(open('out/demo/metrics.json'))['mAP'] >= 0.7"
train_by_bare_name out/wheel

RS_PLUGINS_CUDA_ARCH=none install_plainly "$work/env" "rs-plugins[stack] @ git+file://$work/repository"
train_by_bare_name out/git
echo "The wheel and the git URL both install and run."
