"""What `mim test rs_plugins` runs."""

import sys

from rs_plugins.cli import main

if __name__ == "__main__":
    sys.exit(main(["test", *sys.argv[1:]]))
