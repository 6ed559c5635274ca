# The Python environments of lane.sh and check_install.sh. They are kept outside the checkout.
source "$(dirname "${BASH_SOURCE[0]}")/uv.sh"
environments="${XDG_CACHE_HOME:-$HOME/.cache}/rs-plugins/environments"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset PYTHONPATH

site_packages() { "$1/bin/python" -c "import site; print(site.getsitepackages()[0])"; }

upstream_stack() {
  # The mark is this recipe, so that a changed one is built afresh.
  [[ $(cat "$1/.ready" 2>/dev/null) == "$(declare -f upstream_stack)" ]] && return
  command -v micromamba >/dev/null || { echo "This lane needs micromamba on PATH." >&2; exit 1; }
  rm -rf "$1"
  micromamba create --quiet --yes --prefix "$1" --override-channels --channel conda-forge \
    python=3.11 "pytorch=2.0.*=cpu*" "torchvision=0.15.*=cpu*" "mmcv=2.0.1=cpu*" pip
  "$1/bin/python" -m pip install --quiet mmdet==3.0.0 mmrotate==1.0.0rc1 "numpy<2" \
    "setuptools<80" opencv-python-headless pytest timm
  # That MMRotate release needs a name that Python 3.10 dropped. Its dev-1.x branch does not.
  echo "import collections.abc; collections.Sequence = collections.abc.Sequence" \
    >"$(site_packages "$1")/old_collections.pth"
  declare -f upstream_stack >"$1/.ready"
}

# A new environment $1 of the Python $2, with the packages that follow, and none of our pins.
environment() {
  uv venv --clear --seed --no-project --python "$2" "$1"
  (($# < 3)) || (cd "$work" && uv pip install --python "$1/bin/python" "${@:3}")
}

# A plain `pip install` of $2 into the environment $1. It fails if that changes what was there.
install_plainly() {
  local pip=("$1/bin/python" -m pip)
  "${pip[@]}" uninstall --quiet --yes rs-plugins 2>/dev/null
  "${pip[@]}" list --format freeze --exclude setuptools | sort >"$work/before"
  "${pip[@]}" install --quiet --no-compile "$2"
  if "${pip[@]}" list --format freeze | sort | comm -23 "$work/before" - | grep .; then
    echo "Installing rs-plugins replaced the packages above." >&2
    exit 1
  fi
}
