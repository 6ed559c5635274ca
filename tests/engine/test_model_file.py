import pytest
import torch

from rs_plugins.api import load_model
from rs_plugins.errors import InputError
from tests.traps import Touch


def test_it_holds_only_tensors_and_plain_data(trained):
    content = torch.load(trained.model, weights_only=True)
    assert content["format_version"] == 3
    assert content["classes"] == ["plane", "ship", "truck"] == list(content["score_thresholds"])
    assert content["ground_resolution"] == 0.5
    assert content["model"]["roi_head"]["num_classes"] == 3
    assert "init_cfg" not in content["model"]["backbone"]


def altered(trained, folder, change):
    content = torch.load(trained.model, weights_only=True)
    change(content)
    torch.save(content, folder / "altered.pth")
    return folder / "altered.pth"


@pytest.mark.parametrize(
    "route", ["pickle", "dotted type", "scoped type", "nms name", "evaluated argument"]
)
def test_opening_it_runs_no_code(trained, tmp_path, route):
    marker = tmp_path / "marker"
    call = f"open({str(marker)!r}, 'w')"
    change = {
        "pickle": dict(neck=Touch(marker)),
        "dotted type": dict(neck=dict(type="builtins.open", file=str(marker), mode="w")),
        "scoped type": dict(neck=[dict(type="mmdet.builtins.open", file=str(marker), mode="w")]),
        "nms name": dict(test_cfg=dict(rpn=dict(nms=dict(type=call)), rcnn={})),
        "evaluated argument": dict(
            rpn_head=dict(
                type="APERPNHead",
                in_channels=1,
                angle_coder=dict(type="mmdet.CameraMotionCompensation", warp_mode=call),
            )
        ),
    }[route]
    with pytest.raises(InputError, match=r"altered\.pth"):
        load_model(altered(trained, tmp_path, lambda content: content["model"].update(change)))
    assert not marker.exists()


def endless(content):
    content["model"]["neck"] = content["model"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda content: content.update(format_version=99), "newer release"),
        (lambda content: content.pop("format_version"), "not an rs-plugins model"),
        (lambda content: content.pop("classes"), "not a valid model file"),
        (lambda content: content.update(scope="os"), "scope"),
        (
            lambda content: content["state_dict"].pop("rpn_head.rpn_cls.bias"),
            r"rpn_cls\.bias is missing",
        ),
        (endless, "nest 32 deep"),
    ],
)
def test_a_wrong_file_is_explained(trained, tmp_path, change, cause):
    with pytest.raises(InputError, match=cause):
        load_model(altered(trained, tmp_path, change))


def test_a_truncated_file_is_explained(trained, tmp_path):
    (tmp_path / "cut.pth").write_bytes(trained.model.read_bytes()[:50_000])
    with pytest.raises(InputError, match="damaged"):
        load_model(tmp_path / "cut.pth")
