"""Builds the native kernels into one library that links neither torch nor Python."""

import os
import platform
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.build_py import build_py

# Without contraction every vector width gives the same bits, and equal angles cancel exactly.
CXX_FLAGS = ["-std=c++17", "-O3", "-g0", "-fvisibility=hidden", "-ffp-contract=off"]
CXX_FLAGS += ["-fno-wrapv", "-fno-math-errno", "-fno-trapping-math"]
if platform.machine() == "x86_64":
    CXX_FLAGS += ["-mprefer-vector-width=512"]
# These interleave the long chains of the overlap maths, for a third more speed. Clang does so
# unasked.
GCC_FLAGS = ["-funroll-loops", "-fschedule-insns", "-fsched-pressure"]
# Apple's compiler ships without OpenMP's threads.
OPENMP = ["-fopenmp-simd"] if sys.platform == "darwin" else ["-fopenmp"]
NVCC_FLAGS = ["-std=c++17", "-O3", "--fmad=false", "-Xcompiler=-fPIC,-fvisibility=hidden"]
CUDA_ARCH = os.environ.get("RS_PLUGINS_CUDA_ARCH")
# Older cards cannot add doubles atomically.
OLDEST_GPU = 60
HOOKS = "_rs_plugins_import_hooks"


def files(pattern: str) -> list[str]:
    return sorted(str(path) for path in Path("ops").glob(pattern))


def find_nvcc() -> str | None:
    if CUDA_ARCH == "none":
        return None
    home = os.environ.get("CUDA_HOME")
    return (
        (home and shutil.which(f"{home}/bin/nvcc"))
        or shutil.which("nvcc")
        or shutil.which("/usr/local/cuda/bin/nvcc")
    )


def architectures(nvcc: str) -> list[str]:
    """Code for each major generation that this nvcc knows, and PTX for the cards after them."""
    if CUDA_ARCH:
        return [f"-arch={CUDA_ARCH}"]
    listed = subprocess.check_output([nvcc, "--list-gpu-code"], text=True)
    known = sorted(int(code) for code in re.findall(r"sm_(\d+)\b", listed))
    majors = {code // 10: code for code in reversed(known) if code >= OLDEST_GPU}.values()
    flags = [f"-gencode=arch=compute_{code},code=sm_{code}" for code in majors]
    return [*flags, f"-gencode=arch=compute_{max(majors)},code=compute_{max(majors)}"]


class BuildKernels(build_ext):
    def get_export_symbols(self, ext: Extension) -> list[str]:
        return []

    def build_extension(self, ext: Extension) -> None:
        nvcc = find_nvcc()
        version = subprocess.check_output([self.compiler.compiler_cxx[0], "--version"], text=True)
        flags = CXX_FLAGS + OPENMP + ([] if "clang" in version else GCC_FLAGS)
        Path(self.build_temp).mkdir(parents=True, exist_ok=True)

        def compile_one(source: str) -> str:
            if source.endswith(".cpp"):
                return self.compiler.compile([source], self.build_temp, extra_postargs=flags)[0]
            target = f"{self.build_temp}/{Path(source).name}.o"
            self.spawn([nvcc, *NVCC_FLAGS, *architectures(nvcc), "-c", source, "-o", target])
            return target

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(
                pool.map(compile_one, (files("cuda/*.cu") if nvcc else []) + ext.sources)
            )

        library = self.get_ext_fullpath(ext.name)
        Path(library).parent.mkdir(parents=True, exist_ok=True)
        if nvcc:
            # nvcc knows where its static runtime is; with that, the library loads without a GPU.
            # PyPI's toolkit keeps it in lib/, where its nvcc does not look.
            runtime = ["-cudart=static", f"-L{Path(nvcc).parents[1] / 'lib'}"]
            self.spawn([nvcc, "-shared", *runtime, "-Xcompiler=-fopenmp", *objects, "-o", library])
        else:
            self.compiler.link_shared_object(
                objects, library, extra_postargs=OPENMP, target_lang="c++"
            )


class BuildWithExtras(build_py):
    """Adds the start-up hook, and the configs and scripts where mim looks for them."""

    def run(self) -> None:
        super().run()
        editable_root = self.get_finalized_command("install").install_lib
        root = Path(editable_root if self.editable_mode else self.build_lib)
        # A copy: importing the package at start-up would hide a checkout in the working folder.
        self.copy_file("rs_plugins/import_hooks.py", str(root / f"{HOOKS}.py"))
        (root / "rs_plugins_mmcv.pth").write_text(f"import {HOOKS}\n")
        if not self.editable_mode:
            self.copy_tree(".mim/tools", f"{self.build_lib}/rs_plugins/.mim/tools")
            self.copy_tree("configs", f"{self.build_lib}/rs_plugins/.mim/configs")
            self.copy_file("model-index.yml", f"{self.build_lib}/rs_plugins/.mim")


setup(
    ext_modules=[Extension("rs_plugins._kernels", files("cpu/*.cpp"), py_limited_api=True)],
    cmdclass={"build_ext": BuildKernels, "build_py": BuildWithExtras},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
