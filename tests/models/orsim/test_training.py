import numpy as np
import pyogrio
import pytest
import torch

from rs_plugins import api
from rs_plugins.datasets.synthetic import write_dataset
from rs_plugins.engine.configs import packaged_configs
from rs_plugins.errors import InputError
from rs_plugins.imagery.scene import read_image
from rs_plugins.scoring.folders import score_folder
from tests.layouts import write_geotiff

QUICK = packaged_configs() / "orsim/orsim_quick.py"
SMALL = {
    "classes": "plane",
    "model": dict(window=40, object_size=36, trees=64),
    "boosting": dict(rounds=[32], views=300, negatives_a_round=600),
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    write_dataset(root := tmp_path_factory.mktemp("data"), train=20, val=4, size=192)
    return root


def test_it_learns_from_a_few_examples_and_works_in_every_command(data, tmp_path, capsys):
    report = api.train(QUICK, data, tmp_path, options=SMALL)
    assert report.ap["plane"] > 0.8 and list(report.ap) == ["plane"]
    assert "round 2 of 2" in capsys.readouterr().err
    model = tmp_path / "model.pth"
    assert all(map(torch.is_tensor, torch.load(model, weights_only=True)["state_dict"].values()))
    assert api.test(QUICK, model, data, options=SMALL | dict(classes=None)).ap == report.ap
    found = api.predict(model, data / "val/images", tmp_path / "found")
    assert score_folder(tmp_path / "found", data, task=2).ap["plane"] == report.ap["plane"]

    scene = write_geotiff(
        tmp_path / "a.tif",
        np.hstack([read_image(path) for path in sorted(data.glob("val/images/*"))]),
    )
    api.predict(model, scene, tmp_path / "map", format="geojson", tile_size=256, tile_overlap=96)
    expected = sum(map(len, found.confident().values()))
    assert pyogrio.read_info(tmp_path / "map/a.geojson")["features"] == pytest.approx(
        expected, abs=2
    )

    with pytest.raises(InputError, match="--resume"):
        api.train(QUICK, data, tmp_path, options=SMALL)
    assert api.train(QUICK, data, tmp_path, resume=True, options=SMALL).ap == report.ap
    assert "round 2 of 2" not in capsys.readouterr().err


def test_the_papers_config_trains_a_detector_for_each_class(data, tmp_path):
    options = {
        "classes": ["plane", "truck"],
        "model.trees": 32,
        "val_dataloader.dataset.indices": 1,
    }
    options["boosting"] = dict(
        rounds=[], views=1, max_examples=10, tiles_a_round=2, negatives_a_round=100
    )
    api.train(packaged_configs() / "orsim/orsim_nwpu.py", data, tmp_path, options=options)
    leaves = torch.load(tmp_path / "model.pth", weights_only=True)["state_dict"]["leaves"]
    assert leaves.shape == (2, 32, 8) and leaves[:, 0].any(dim=1).all()


@pytest.mark.parametrize(
    ("name", "cause"),
    [("plane", r"'plane' has \d examples.*needs 10"), ("boat", "no class 'boat'")],
)
def test_too_few_examples_are_refused(tmp_path, name, cause):
    write_dataset(tmp_path / "data", train=6, val=1, size=192)
    with pytest.raises(InputError, match=cause):
        api.train(QUICK, tmp_path / "data", tmp_path / "run", options=dict(classes=name))
