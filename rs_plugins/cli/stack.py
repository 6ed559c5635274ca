"""Finds what is missing from this environment, or broken, and says how to mend it."""

from importlib import import_module, metadata

from rs_plugins.errors import RsPluginsError

INSTALL = "Run `make install` in the rs-plugins folder, and use the commands in its .venv/bin."

# package -> the distributions that provide it
PACKAGES = {
    "torch": ("torch",),
    "torchvision": ("torchvision",),
    "numpy": ("numpy",),
    "cv2": ("opencv-python-headless", "opencv-python"),
    "rasterio": ("rasterio",),
    "mmengine": ("onedl-mmengine", "mmengine"),
    "mmcv": ("onedl-mmcv", "mmcv", "mmcv-lite"),
    "mmdet": ("onedl-mmdetection", "mmdet"),
    "mmrotate": ("onedl-mmrotate", "mmrotate"),
}
# In order of dependence, so that the first failure is the cause.
_IMPORTS = (
    "numpy",
    "torch",
    "torchvision",
    "cv2",
    "rasterio",
    "mmengine",
    "mmcv",
    "mmcv.ops",
    "mmdet.models",
    "mmrotate.models",
)
_BUILD_MMCV = (
    "Build it for this torch: `pip install --force-reinstall --no-deps --no-build-isolation "
    "--no-cache-dir onedl-mmcv`."
)
# a telling part of the error -> the cause and the cure
_KNOWN_FAULTS = {
    "undefined symbol": f"It was compiled for another version of torch. {_BUILD_MMCV}",
    "mmcv._ext": f"mmcv was installed without its compiled ops. {_BUILD_MMCV}",
    "libGL": (
        "OpenCV wants a display library. "
        "Run `pip install --force-reinstall --no-deps opencv-python-headless`."
    ),
    "torchvision::nms": (
        "torchvision does not match torch. Install the pair that was released together."
    ),
    "pkg_resources": "This OpenMMLab needs an older setuptools. Run `pip install 'setuptools<80'`.",
    "from 'collections'": (
        "MMRotate 1.0.0rc1 does not run on this Python. "
        "Install its dev-1.x branch, or onedl-mmrotate."
    ),
    "is used but incompatible": f"The OpenMMLab packages' versions do not fit together. {INSTALL}",
}


def installed_version(package: str) -> str | None:
    for distribution in PACKAGES[package]:
        try:
            version = metadata.version(distribution)
        except metadata.PackageNotFoundError:
            continue
        return version if distribution == package else f"{version} ({distribution})"
    return None


def first_problem() -> str | None:
    """Why training and prediction cannot run here, or None if they can."""
    for module in _IMPORTS:
        try:
            import_module(module)
        except Exception as error:  # A broken install can fail in any way.
            if isinstance(error, ModuleNotFoundError) and error.name == module:
                return f"{module} is not installed. {INSTALL}"
            cure = next(
                (cure for sign, cure in _KNOWN_FAULTS.items() if sign in str(error)), INSTALL
            )
            return f"{module} does not import ({error}). {cure}"
    try:
        import_module("rs_plugins.native").vector_bits()
    except RsPluginsError as error:
        return str(error)
    return None
