"""An exported model finds what its model.pth finds."""

import json
import sys

import numpy as np
import pytest
import torch
from mmengine.registry import DefaultScope

from rs_plugins import api, native
from rs_plugins.engine.model_file import card_for, write_model
from rs_plugins.errors import InputError
from rs_plugins.geometry.overlap import best_matches
from rs_plugins.inference.card import ModelCard
from rs_plugins.inference.runners import sessions
from rs_plugins.ops import deform_align_conv2d, portable, roi_align_rotated
from rs_plugins.training.settings import read_config
from tests import stock
from tests.commands import call, run_command

onnx = pytest.importorskip("onnx")
SCENE = np.hstack([image for image, _ in stock.crowded_scenes(128)[:3]])[:123, :371]


def briefly_trained(method, folder, steps=40):
    config = read_config(f"{method}_quick.py", {"model.backbone.init_cfg": None})
    if "depth" in config.model.backbone:
        config.model.backbone.update(norm_eval=False, frozen_stages=-1)
    if "rpn_head" in config.model:
        # So briefly trained, it would propose too little to compare.
        config.model.test_cfg.rpn.score_thr = 0.02
    card = card_for(config, ModelCard(["plane", "ship", "truck"]))
    config.model = card.model
    with DefaultScope.overwrite_default_scope(config.default_scope):
        network = stock.build(config)
        stock.train_steps(network, steps, box_type="qbox")
    write_model(folder / "model.pth", card, network.state_dict())
    return folder / "model.pth"


@pytest.fixture(scope="module", params=["fast", "best", "aspdnet"])
def pair(request, tmp_path_factory):
    model = briefly_trained(request.param, tmp_path_factory.mktemp(request.param))
    assert call("export", model, "--out", model.with_suffix(".onnx")) == 0
    return model, model.with_suffix(".onnx")


@pytest.mark.parametrize("runtime", ["the quickest", "onnxruntime"])
@pytest.mark.parametrize("precision", ["the default", "float32"])
def test_results_agree_at_any_size(pair, runtime, precision, monkeypatch):
    is_exact = precision == "float32" or not native.cpu_has_bfloat16()
    for module in ("native", "engine.optim.precision") if is_exact else ():
        monkeypatch.setattr(f"rs_plugins.{module}.cpu_has_bfloat16", lambda: False)
    if runtime == "onnxruntime":
        monkeypatch.setattr(sessions.util, "find_spec", lambda name: None)
    ours, exported = map(api.load_model, pair)
    assert json.dumps(exported.card.as_data()) == json.dumps(ours.card.as_data())
    theirs, expected = (each.runner([SCENE])[0] for each in (exported, ours))
    if ours.card.kind == "density":
        assert theirs == pytest.approx(expected, abs=1e-5, rel=1e-3)
        return
    assert len(expected) > 5
    assert len(theirs) == pytest.approx(len(expected), rel=0.01 if is_exact else 0.05)
    # bfloat16 has eight bits, and each runtime rounds at other places.
    least_iou, slack, share = (0.99, 1e-3, 0.98) if is_exact else (0.9, 0.02, 0.9)
    rows, iou = best_matches(expected.quads, expected.labels, theirs.quads, theirs.labels)
    is_close = np.isclose(theirs.scores[rows], expected.scores, atol=slack)
    assert np.mean((iou > least_iou) & is_close) > share


def test_it_counts_without_torch_and_reports_to_nobody(pair, tiny_data, tmp_path):
    probe = (
        "import sys; sys.modules.update(torch=None, mmengine=None);"
        "from rs_plugins.cli import main;"
        "assert main(sys.argv[1:]) == 0 and 'openvino_telemetry' not in sys.modules"
    )
    command = "count", pair[1], tiny_data / "val/images", "--out", tmp_path
    finished = run_command(sys.executable, "-c", probe, *command)
    assert finished.returncode == 0, finished.stderr[-3000:]
    assert len((tmp_path / "counts.csv").read_text().splitlines()) == 1 + 5 * 3


def test_a_file_that_is_not_as_exported_is_refused(pair, tmp_path):
    onnx.checker.check_model(model := onnx.load(pair[1]))
    onnx.save(model, tmp_path / "a.onnx", save_as_external_data=True, location="secret")
    del model.metadata_props[:]
    (tmp_path / "b.onnx").write_bytes(model.SerializeToString())
    (tmp_path / "c.onnx").write_bytes(pair[1].read_bytes()[:5000])
    for name, cause in dict(a="other files", b="no model card", c="not a valid").items():
        with pytest.raises(InputError, match=cause):
            api.load_model(tmp_path / f"{name}.onnx")
    with pytest.raises(InputError, match="already exists"):
        api.export(*pair)


def test_other_models_are_refused(tmp_path):
    with pytest.raises(InputError, match="cannot be exported"):
        api.export(briefly_trained("dfsnet", tmp_path, 0), tmp_path / "a.onnx")
    assert not (tmp_path / "a.onnx").exists()


def test_the_standard_operators_equal_the_kernels():
    features = torch.randn(1, 5, 9, 13)
    rois = torch.rand(40, 6) * torch.tensor([0, 70, 50, 60, 30, 6])
    pooled = roi_align_rotated(features, rois, 3, 0.25, 2, clockwise=True).permute(0, 2, 3, 1)
    assert portable.roi_align_rotated(features, rois, 3, 0.25, 2) == pytest.approx(pooled, abs=1e-4)
    weight, bias, offset = torch.randn(4, 5, 3, 3), torch.randn(4), 3 * torch.randn(1, 18, 9, 13)
    convolved = deform_align_conv2d(features, weight, bias, offset=offset)
    assert portable.deform_conv2d(features, weight, bias, offset) == pytest.approx(
        convolved, abs=1e-4
    )


def test_int8_is_refused_for_all_but_the_fast_detector(tmp_path, tiny_data):
    with pytest.raises(InputError, match="Only the fast detector"):
        api.export(briefly_trained("aspdnet", tmp_path, 0), tmp_path / "a.onnx", int8=tiny_data)
