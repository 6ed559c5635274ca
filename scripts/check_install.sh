#!/usr/bin/env bash
# Build an sdist and from it a wheel, into dist/. Then install as users do, away from the checkout:
# from a git URL and from the wheel, each followed by a training through mim. Needs `make install`.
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
rm -rf "$checkout/dist"
"$checkout/.venv/bin/python" -m build --outdir "$checkout/dist" >"$work/build.log" 2>&1 ||
  { cat "$work/build.log"; exit 1; }

# onedl-mim can run no installed wheel's scripts, and openmim can.
copy_of_stack "$work/env" '*mim*'
export PATH="$work/env/bin:$PATH"
pip install --quiet --no-deps openmim==0.3.9
mkdir "$work/elsewhere"
cd "$work/elsewhere"

train_by_bare_name() {
  mim train rs_plugins ape_demo.py --data out/demo/data --work-dir "$1" \
    --cfg-options train_cfg.max_iters=2 param_scheduler=None load_from=out/demo/model.pth
  rs-plugins predict "$1/model.pth" out/demo/data/val/images --out "$1/found"
}

install_plainly "$work/env" "$checkout"/dist/*.whl
rs-plugins demo
python -c "import json; assert json.load(open('out/demo/metrics.json'))['mAP'] >= 0.7"
train_by_bare_name out/wheel

RS_PLUGINS_CUDA_ARCH=none install_plainly "$work/env" "git+file://$work/repository"
train_by_bare_name out/git
echo "The wheel and the git URL both install and run."
