"""The command that diagnoses an install."""

import argparse
import contextlib
import platform
from collections.abc import Iterator
from typing import TextIO

from rs_plugins import __version__, native
from rs_plugins.cli.command import command
from rs_plugins.errors import InstallError


@command("env")
def env(args: argparse.Namespace, results: TextIO) -> None:
    """Show the versions, the vector width and the devices in use, and diagnose the install."""
    from rs_plugins.api.stack import PACKAGES, first_problem, installed_version

    rows = [
        ("rs-plugins", __version__),
        ("python", f"{platform.python_version()} on {platform.machine()}"),
    ]
    rows += [(package, installed_version(package) or "not installed") for package in PACKAGES]
    problem = first_problem()
    try:
        rows += _native_rows()
    except Exception:  # The problem found above is the reason.
        rows.append(("native ops", "unavailable"))
    for name, value in rows:
        print(f"{name:<13} {value}", file=results)
    if problem:
        raise InstallError(problem)
    if dict(rows)["GPUs"] != "none" and not native.has_cuda_kernels():
        raise InstallError(native.NO_CUDA_KERNELS)


def _native_rows() -> Iterator[tuple[str, str]]:
    import torch

    from rs_plugins import stand_in

    yield "vector width", f"{native.vector_bits()} bits"
    yield (
        "CPU",
        f"{torch.get_num_threads()} threads, "
        f"{'with' if native.cpu_has_bfloat16() else 'no'} bfloat16",
    )
    yield (
        "CUDA kernels",
        "built" if native.has_cuda_kernels() else f"not built; with nvcc on PATH, {native.REBUILD}",
    )
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    gpus = [torch.cuda.get_device_name(index) for index in range(count)]
    yield "GPUs", ", ".join(gpus) or "none"
    yield "device in use", "cuda" if gpus else "cpu"
    with contextlib.suppress(ImportError):
        yield "mmcv's ops", "ours stand in" if stand_in.in_use() else "compiled"
