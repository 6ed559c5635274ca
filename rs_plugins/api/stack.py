"""Finds what is missing from this environment, or broken, and says how to mend it."""

import os
import warnings

from rs_plugins import native
from rs_plugins.errors import InstallError, RsPluginsError
from rs_plugins.progress import import_quietly

INSTALL = 'Run `make install` in the rs-plugins folder, or `pip install ".[stack]"` there.'

# package -> the distributions that provide it
PACKAGES = {
    **{name: (name,) for name in ("numpy", "torch", "torchvision", "rasterio")},
    "cv2": ("opencv-python-headless", "opencv-python"),
    "mmengine": ("onedl-mmengine", "mmengine"),
    "mmcv": ("onedl-mmcv", "mmcv", "mmcv-lite"),
    "mmdet": ("onedl-mmdetection", "mmdet"),
    "mmrotate": ("onedl-mmrotate", "mmrotate"),
}
# In order of dependence, so that the first failure is the cause.
_MMROTATE = "mmrotate.models", "mmrotate.datasets", "mmrotate.evaluation"
_IMPORTS = (*PACKAGES, "mmcv.ops", "mmdet.models", *_MMROTATE)
# Other packages report these faults only in their messages. Each maps to its cause and remedy.
_KNOWN_FAULTS = {
    "undefined symbol": (
        "It was compiled for another version of torch. None need be compiled: run "
        "`pip uninstall -y mmcv onedl-mmcv && pip install --no-deps mmcv-lite`."
    ),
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
    from importlib import metadata

    for distribution in PACKAGES[package]:
        try:
            version = metadata.version(distribution)
        except metadata.PackageNotFoundError:
            continue
        return version if distribution == package else f"{version} ({distribution})"
    return None


def first_problem() -> str | None:
    """Why training and prediction cannot run here, or None if they can."""
    # The stack's warnings about its own code, which no user can act on.
    warnings.filterwarnings("ignore", r"DeprecationWarning: |torch\.meshgrid|The ``build_")
    warnings.filterwarnings("ignore", category=SyntaxWarning, module=r".*\bmm(det|rotate|cv)\b")
    for module in _IMPORTS:
        try:
            import_quietly(module)
        except Exception as error:  # A broken install can fail in any way.
            if isinstance(error, ModuleNotFoundError) and error.name == module:
                return f"{module} is not installed. {INSTALL}"
            cure = next(
                (cure for sign, cure in _KNOWN_FAULTS.items() if sign in str(error)), INSTALL
            )
            return f"{module} does not import ({error}). {cure}"
    try:
        native.vector_bits()
    except RsPluginsError as error:
        return str(error)
    return None


def require_stack() -> None:
    """Call this before importing any module of ours that needs torch and OpenMMLab."""
    # OpenMP's threads spin while they wait. Beside another busy process, a spinning thread holds
    # the core that the awaited one needs. OpenMP reads this setting when torch is first imported.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    if problem := first_problem():
        raise InstallError(problem)
