"""Plugins for MMRotate and MMDetection that find and count objects in aerial images.

Importing this package makes its names usable in configs, and imports nothing else.
"""

from rs_plugins.import_hooks import after_import

__version__ = "0.3.0"

after_import("mmengine.registry", "rs_plugins.registry", "register_all")
