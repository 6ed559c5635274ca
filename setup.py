"""Builds the native kernels into one library that links neither torch nor Python."""

import os
import platform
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
CUDA_ARCH = os.environ.get("RS_PLUGINS_CUDA_ARCH", "all-major")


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
            self.spawn([nvcc, *NVCC_FLAGS, f"-arch={CUDA_ARCH}", "-c", source, "-o", target])
            return target

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            objects = list(
                pool.map(compile_one, (files("cuda/*.cu") if nvcc else []) + ext.sources)
            )

        library = self.get_ext_fullpath(ext.name)
        Path(library).parent.mkdir(parents=True, exist_ok=True)
        if nvcc:
            # nvcc knows where its static runtime is; with that, the library loads without a GPU.
            self.spawn(
                [nvcc, "-shared", "-cudart=static", "-Xcompiler=-fopenmp", *objects, "-o", library]
            )
        else:
            self.compiler.link_shared_object(
                objects, library, extra_postargs=OPENMP, target_lang="c++"
            )


class BuildWithMimFiles(build_py):
    """Puts the configs and scripts where mim looks for them in a regular install."""

    def run(self) -> None:
        super().run()
        if not self.editable_mode:
            self.copy_tree(".mim/tools", f"{self.build_lib}/rs_plugins/.mim/tools")
            self.copy_tree("configs", f"{self.build_lib}/rs_plugins/.mim/configs")
            self.copy_file("model-index.yml", f"{self.build_lib}/rs_plugins/.mim")


setup(
    ext_modules=[Extension("rs_plugins.ops._kernels", files("cpu/*.cpp"), py_limited_api=True)],
    cmdclass={"build_ext": BuildKernels, "build_py": BuildWithMimFiles},
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
