"""Prints the folder of a compiler, which is fetched from conda-forge once and kept in the cache."""

import asyncio
import os
import sys
from pathlib import Path

import rattler

KITS = {
    "cuda12": ["cuda-nvcc-impl=12.8"],
    "cuda13": ["cuda-nvcc-impl=13.0"],
    # Links against an old C library, so that its output runs on old systems.
    "portable": ["cuda-nvcc-impl=12.8", "gxx=13", "sysroot_linux-64=2.17", "libgomp"],
}


async def fetch(kit: str) -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = caches / "rs-plugins/toolchains" / kit
    if not (folder / ".ready").exists():
        machine = rattler.VirtualPackage.detect()
        packages = await rattler.solve(["conda-forge"], KITS[kit], virtual_packages=machine)
        await rattler.install(packages, folder, show_progress=False)
        (folder / ".ready").touch()
    return folder


if __name__ == "__main__":
    print(asyncio.run(fetch(sys.argv[1])), flush=True)
    # The solver's threads can crash an interpreter that is shutting down.
    os._exit(0)
