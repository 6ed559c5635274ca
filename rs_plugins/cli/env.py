"""Show the versions, the vector width and the devices in use, and diagnose the install."""

import argparse
import platform
from collections.abc import Iterator
from typing import TextIO

from rs_plugins import __version__
from rs_plugins.cli.stack import PACKAGES, first_problem, installed_version
from rs_plugins.errors import InstallError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command has none."""


def run(args: argparse.Namespace, results: TextIO) -> None:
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


def _native_rows() -> Iterator[tuple[str, str]]:
    import torch

    from rs_plugins import native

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
    gpus = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
    yield "GPUs", ", ".join(gpus) or "none"
    yield "device in use", "cuda" if gpus else "cpu"
