import ctypes
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

from rs_plugins import native
from rs_plugins.ops import kernels

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def cuda_kernels_for_cpu(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cuda_on_cpu")
    flags = ["-std=c++17", "-O1", "-ffp-contract=off", "-fno-strict-aliasing", "-fPIC"]

    def compile_one(source):
        target = folder / f"{source.stem}.o"
        command = ["c++", *flags, f"-I{HERE / 'cuda_on_cpu'}", "-xc++", "-c", source, "-o", target]
        subprocess.run(command, check=True)
        return target

    with ThreadPoolExecutor() as pool:
        objects = list(pool.map(compile_one, (HERE.parents[1] / "ops/cuda").glob("*.cu")))
    subprocess.run(["c++", "-shared", *objects, "-o", folder / "kernels.so"], check=True)
    return ctypes.CDLL(str(folder / "kernels.so"))


@pytest.fixture(params=["cpu", "cuda-source-on-cpu", "cuda"])
def device(request, monkeypatch):
    """Where the test's tensors go. The middle case runs the CUDA kernels' source on the CPU."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    if request.param != "cuda-source-on-cpu":
        return request.param
    library = request.getfixturevalue("cuda_kernels_for_cpu")

    def run(kernel, like, *arguments):
        code = kernels.DTYPE_CODES[like.dtype]
        values = kernels.addresses(arguments)
        native.call(library, "cuda", kernel, native.Launch(), code, *values)

    monkeypatch.setattr(kernels, "run", run)
    monkeypatch.setattr(kernels, "uses_cuda_kernels", lambda tensor: True)
    return "cpu"


@pytest.fixture
def tolerance(device):
    """For float32 inputs: CPU kernels compute in float64, CUDA kernels mostly in float32."""
    return 1e-4 if kernels.uses_cuda_kernels(torch.empty(0, device=device)) else 1e-6
