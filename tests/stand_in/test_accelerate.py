"""Stock models on a compiled mmcv, with and without `accelerate`, and on our stand-in for it.

The swap cannot be undone, so each side has its own process.
"""

import sys

import pytest
import torch

from rs_plugins import stand_in
from tests.commands import run_command
from tests.shapes import assert_near
from tests.stock import RUNNING

pytestmark = pytest.mark.skipif(stand_in.in_use(), reason="needs a compiled mmcv")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, results = tmp_path_factory.mktemp("accelerate"), {}
    for side in ("stock", "accelerated", "accelerated-first", "stand-in"):
        names = [] if side == "accelerated-first" else RUNNING
        finished = run_command(sys.executable, "-m", "tests.stand_in.probe", side, folder, *names)
        assert finished.returncode == 0, finished.stderr[-3000:]
        results[side] = torch.load(folder / f"{side}.pth", weights_only=True) | dict(
            log=finished.stdout
        )
    return results


@pytest.mark.parametrize("name", RUNNING)
@pytest.mark.parametrize(
    "sides",
    [("stock", "accelerated"), ("accelerated", "stand-in")],
    ids=" as ".join,
)
def test_losses_gradients_and_detections_match(runs, name, sides):
    stock, ours = (runs[side][name] for side in sides)
    assert ours["losses"] == pytest.approx(stock["losses"], rel=1e-3, abs=1e-5)
    assert (ours["gradient"] - stock["gradient"]).norm() < 0.01 * stock["gradient"].norm()
    assert len(stock["detections"]) >= 3
    assert_near(ours["detections"], stock["detections"], 1e-2)


def test_no_slow_op_is_left_and_the_swap_is_logged(runs):
    assert {"box_iou_rotated", "nms_rotated", "roi_align_rotated_forward"} <= set(
        runs["stock"]["mmcv_calls"]
    )
    assert runs["accelerated"]["mmcv_calls"] == []
    assert "replaced: MaxIoUAssigner" in runs["accelerated"]["log"]
    assert "replaced" not in runs["stock"]["log"]


@pytest.mark.parametrize("side", ["accelerated", "accelerated-first"])
def test_known_faults_are_gone_whatever_was_imported_first(runs, side):
    assert runs["stock"]["faults"] == dict(kept_across_classes=1, pooled_at=800.0)
    assert runs[side]["faults"] == dict(
        kept_across_classes=2, pooled_at=pytest.approx(801.9, abs=0.02)
    )
    assert runs[side]["iou_loss"] == pytest.approx(0.5)


def test_deformable_convolutions_match_whether_or_not_ours_can_stand_in(runs):
    assert "deform_conv_forward" in runs["stock"]["mmcv_calls"]
    torch.testing.assert_close(
        runs["accelerated"]["deformable"], runs["stock"]["deformable"], atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("kind", ["deformable", "others"])
def test_the_stand_ins_other_ops_match(runs, kind):
    torch.testing.assert_close(runs["stand-in"][kind], runs["stock"][kind], atol=1e-4, rtol=0)
