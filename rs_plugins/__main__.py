import sys

from rs_plugins.cli import main

sys.exit(main())
