"""Plugins for MMRotate and MMDetection that find and count objects in aerial images.

Importing this package makes its names usable in configs, and imports nothing else.
"""

import os

from rs_plugins.import_hooks import after_import

__version__ = "0.3.0"

# Each library reads its variable as it loads, and any of our dependencies may be what loads it.
for _variable in ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY"):
    os.environ.setdefault(_variable, "1")

after_import("mmengine.registry", "rs_plugins.registry", "register_all")
