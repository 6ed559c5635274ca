"""Running an ONNX graph: by OpenVINO where that is installed, and otherwise by ONNX Runtime."""

import functools
import os
import re
import sys
from collections.abc import Callable, Sequence
from importlib import import_module, util
from typing import Any

import numpy as np

from rs_plugins import native
from rs_plugins.errors import InputError, InstallError

Session = Callable[[Sequence[np.ndarray]], Sequence[np.ndarray]]


def required(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise InstallError(f'This needs {module}. Run `pip install "rs-plugins[onnx]"`.') from None


def runtime_device(name: str | None) -> str:
    """By default the GPU, if ONNX Runtime's build for one is installed."""
    from importlib import metadata

    has_gpu = any(metadata.distributions(name="onnxruntime-gpu"))
    name = device_name(name) or ("cuda" if has_gpu else "cpu")
    if name != "cpu" and not has_gpu:
        raise InputError(
            "An exported model needs onnxruntime-gpu to run on a GPU. Install it in place of "
            "onnxruntime, or pass --device cpu."
        )
    return name


def device_name(name: str | None) -> str | None:
    """The device that ``name`` or else ``RS_PLUGINS_DEVICE`` asks for, if any."""
    name = name or os.environ.get("RS_PLUGINS_DEVICE")
    if name and not re.fullmatch(r"cpu|cuda(:\d+)?", str(name)):
        raise InputError(f"The device must be cpu, cuda or cuda:N, not {name!r}.")
    return str(name) if name else None


def session(model: Any, device: str, exact: bool) -> Session:
    """Unless ``exact``, convolutions may run in bfloat16. What follows the last one never does."""
    if device == "cpu" and util.find_spec("openvino"):
        return _openvino(model.SerializeToString(), exact)
    return _onnx_runtime(model.SerializeToString(), device)


@functools.cache
def _openvino_core() -> Any:
    """Kept for good. Freeing a core unmaps its signal stack, and a later Ctrl-C can then crash."""
    if "openvino" not in sys.modules:
        # OpenVINO's converter sends telemetry when it is imported, and we do not need it.
        sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
        try:
            import_module("openvino")
        finally:
            del sys.modules["openvino.tools.ovc"]
    return sys.modules["openvino"].Core()


def _openvino(graph: bytes, exact: bool) -> Session:
    core = _openvino_core()
    settings = dict(
        INFERENCE_NUM_THREADS=native.default_threads(),
        INFERENCE_PRECISION_HINT="bf16" if native.cpu_has_bfloat16() and not exact else "f32",
        ENABLE_CPU_PINNING=False,
    )
    request = core.compile_model(core.read_model(graph), "CPU", settings).create_infer_request()
    return lambda inputs: request.infer(list(inputs), share_inputs=True).to_tuple()


def _onnx_runtime(graph: bytes, device: str) -> Session:
    runtime = required("onnxruntime")
    runtime.disable_telemetry_events()
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = native.default_threads(), 3
    gpu = "CUDAExecutionProvider", dict(device_id=int(device.partition(":")[2] or 0))
    loaded = runtime.InferenceSession(
        graph, options, [*[gpu] * (device != "cpu"), "CPUExecutionProvider"]
    )
    names = [each.name for each in loaded.get_inputs()]
    return lambda inputs: loaded.run(None, dict(zip(names, inputs, strict=True)))
