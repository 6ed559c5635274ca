# The Python environments of lane.sh and check_install.sh. They are kept outside the checkout.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
checkout=$PWD
environments="${XDG_CACHE_HOME:-$HOME/.cache}/rs-plugins/environments"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH

site_packages() { "$1/bin/python" -c "import site; print(site.getsitepackages()[0])"; }

# Sees what `make install` put in .venv, except rs-plugins and whatever matches the pattern $2.
copy_of_stack() {
  "$checkout/.venv/bin/python" -m venv --clear "$1"
  mkdir "$1/stack"
  find "$(site_packages "$checkout/.venv")" -mindepth 1 -maxdepth 1 ! -name '*rs_plugins*' \
    ! -name "${2:-}" -exec ln -s -t "$1/stack" {} +
  echo "$1/stack" >"$(site_packages "$1")/stack.pth"
}

upstream_stack() {
  [[ -f $1/.ready ]] && return
  command -v micromamba >/dev/null || { echo "This lane needs micromamba on PATH." >&2; exit 1; }
  rm -rf "$1"
  micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge \
    python=3.11 "pytorch=2.0.*=cpu*" "torchvision=0.15.*=cpu*" "mmcv=2.0.1=cpu*" pip
  "$1/bin/python" -m pip install --quiet mmdet==3.0.0 mmrotate==1.0.0rc1 "numpy<2" \
    "setuptools<80" opencv-python-headless pytest
  # That MMRotate release needs a name that Python 3.10 dropped. Its dev-1.x branch does not.
  echo "import collections.abc; collections.Sequence = collections.abc.Sequence" \
    >"$(site_packages "$1")/old_collections.pth"
  touch "$1/.ready"
}

bare_torch() {
  [[ -f $1/.ready ]] && return
  "$checkout/.venv/bin/python" -m venv --clear "$1"
  "$1/bin/python" -m pip install --quiet "torch==2.14.*" "torchvision==0.29.*" pytest
  touch "$1/.ready"
}

# A plain `pip install` of $2 into the environment $1. It fails if that changes what was there.
install_plainly() {
  local pip=("$1/bin/python" -m pip)
  "${pip[@]}" uninstall --quiet --yes rs-plugins
  "${pip[@]}" list --format freeze | sort >"$work/before"
  "${pip[@]}" install --quiet "$2"
  if "${pip[@]}" list --format freeze | sort | comm -23 "$work/before" - | grep .; then
    echo "Installing rs-plugins replaced the packages above." >&2
    exit 1
  fi
}
