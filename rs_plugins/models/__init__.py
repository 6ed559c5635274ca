"""The methods, as MMDetection and MMRotate modules. `rs_plugins.registry` names them."""
