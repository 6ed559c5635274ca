"""What `mim train rs_plugins` runs."""

import sys

from rs_plugins.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
