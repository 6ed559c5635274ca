# What the install scripts share. It moves to the checkout, and defines uv and toolchain.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
checkout=$PWD

# uv does not read pip's settings.
index=${PIP_INDEX_URL:-$(.venv/bin/python -m pip config get global.index-url 2>/dev/null || true)}
[[ -z $index ]] || export UV_DEFAULT_INDEX=${UV_DEFAULT_INDEX:-$index}

uv() { "$checkout/.venv/bin/uv" --quiet "$@"; }

# Prints the folder of one of toolchain.py's compilers.
toolchain() { uv run --no-project --with py-rattler python "$checkout/scripts/toolchain.py" "$1"; }
