"""What holds for every op: torch's contract, and the same bits however the CPU runs it."""

import subprocess
import sys

import pytest
import torch

import rs_plugins.ops.matching  # noqa: F401
from rs_plugins import native
from rs_plugins.errors import InputError
from tests.shapes import corners, random_boxes

NAMES = [
    "box_iou_rotated",
    "box_iou_quadri",
    "liiou",
    "nms_rotated",
    "nms_quadri",
    "match",
    "diff_iou_rotated_2d",
    "roi_align_rotated",
    "deform_align_conv2d",
]


def example(name, count, device="cpu", dtype=torch.float32):
    first, second = (random_boxes(count, count**0.5 * 5).to(device, dtype) for _ in range(2))
    if "quadri" in name:
        first, second = corners(first).to(dtype), corners(second).to(dtype)
    scores = torch.rand(count, device=device)
    if name.startswith("nms"):
        return first, scores, 0.3, (scores > 0.9).long()
    if name == "match":
        return first, second, 0, 0, 0.1
    if name == "diff_iou_rotated_2d":
        return first.requires_grad_(), (first.detach() + 0.3).requires_grad_()
    if name == "deform_align_conv2d":
        # The weight only picks channels: torch's own products vary with its thread count.
        shapes = (2, 37, 5, 4), (2, 18, 5, 4)
        features, offset = (torch.randn(shape).to(first).requires_grad_() for shape in shapes)
        weight = torch.eye(37 * 9)[::2].reshape(-1, 37, 3, 3).to(first)
        return features, weight, None, offset, random_boxes(40, 20).view(2, 5, 4, 5).to(first), 4.0
    if name == "roi_align_rotated":
        features = torch.randn(2, 70, 12, 9, device=device, dtype=dtype, requires_grad=True)
        return (
            features,
            torch.cat([scores.round()[:, None], first], 1),
            [3, 2],
            0.05,
            2,
            True,
            True,
            False,
        )
    return first[:200], second, "iou", False


def results(name, arguments):
    found = getattr(torch.ops.rs_plugins, name)(*arguments)
    if isinstance(found, torch.Tensor) and found.requires_grad:
        leaves = [each for each in arguments if getattr(each, "requires_grad", False)]
        return [found, *torch.autograd.grad(found, leaves, found.detach())]
    return [found] if isinstance(found, torch.Tensor) else list(found)


@pytest.mark.skipif(not hasattr(torch.library, "opcheck"), reason="this torch has no opcheck")
@pytest.mark.parametrize("place", ["cpu", "cuda"])
@pytest.mark.parametrize("name", NAMES)
def test_opcheck(name, place):
    if place == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")
    report = torch.library.opcheck(
        getattr(torch.ops.rs_plugins, name).default, example(name, 9, place)
    )
    assert set(report.values()) == {"SUCCESS"}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", NAMES)
def test_threads_and_vector_width_change_no_bit(name, dtype, monkeypatch):
    arguments = example(name, 5000, dtype=dtype)
    expected = results(name, arguments)
    for bits in native.vector_widths():
        for threads in (1, 2, 5):
            monkeypatch.setattr(native, "vector_bits", lambda bits=bits: bits)
            monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
            assert all(map(torch.equal, results(name, arguments), expected))


@pytest.mark.parametrize("name", NAMES)
def test_every_device_agrees_with_the_cpu(name, device, monkeypatch):
    arguments = example(name, 700)
    found = results(
        name, [each.to(device) if torch.is_tensor(each) else each for each in arguments]
    )
    monkeypatch.undo()
    torch.testing.assert_close(
        found, results(name, arguments), atol=1e-3, rtol=1e-4, check_device=False
    )


def test_a_width_the_processor_lacks_is_refused(monkeypatch):
    monkeypatch.setenv("RS_PLUGINS_VECTOR_BITS", "4096")
    native.vector_bits.cache_clear()
    with pytest.raises(InputError, match="choose from"):
        results("liiou", example("liiou", 3))


def test_the_library_links_neither_torch_nor_python():
    if sys.platform != "linux":
        pytest.skip("reads ELF headers")
    needed = subprocess.check_output(["readelf", "-d", native.library()._name], text=True)
    libraries = [line for line in needed.splitlines() if "NEEDED" in line]
    assert libraries
    assert not [
        line
        for line in libraries
        if any(word in line for word in ("torch", "c10", "python", "cudart"))
    ]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith("nms")])
def test_kernels_use_the_current_stream_and_never_wait(name):
    """Capturing a graph fails on any synchronisation, and misses work on any other stream.

    NMS is left out: its kernels do not wait, but torch must, to learn the size of the result.
    """
    arguments = [
        each.detach() if torch.is_tensor(each) else each for each in example(name, 300, "cuda")
    ]
    expected = results(name, arguments)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = results(name, arguments)
    for tensor in found:
        tensor.fill_(7)
    graph.replay()
    torch.testing.assert_close(found, expected)
