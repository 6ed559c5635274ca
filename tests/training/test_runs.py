import json
import shutil

import numpy as np
import pytest
import torch
from mmengine.logging import MessageHub

from rs_plugins import api
from rs_plugins.engine import configs
from rs_plugins.engine.configs import packaged_configs
from rs_plugins.errors import InputError
from tests import stock
from tests.layouts import write_geotiff

DEMO = packaged_configs() / "ape/ape_demo.py"


def steps(count):
    return {
        "train_cfg.max_iters": count,
        "param_scheduler": None,
        "model.test_cfg.rpn.max_per_img": 5,
    }


def test_a_diverged_run_stops_and_saves_nothing(tiny_data, tmp_path):
    options = steps(20) | {"optim_wrapper.optimizer.lr": 1e30}
    with pytest.raises(InputError, match="learning rate"):
        api.train(DEMO, tiny_data, tmp_path, options=options)
    assert not list(tmp_path.glob("*.pth"))


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("val/labelTxt/val001.txt", r"val001\.txt, line 1"),
        ("val/images/val001.png", r"val001\.png"),
    ],
)
def test_bad_data_stops_the_run_before_the_first_step(
    tiny_data, tmp_path, name, cause, monkeypatch
):
    shutil.copytree(tiny_data, tmp_path / "data")
    (tmp_path / "data" / name).write_text("1 2 3")
    monkeypatch.setattr(
        "mmengine.model.BaseModel.train_step", lambda *args, **kwargs: pytest.fail("it trained")
    )
    with pytest.raises(InputError, match=cause):
        api.train(DEMO, tmp_path / "data", tmp_path / "run")


def test_a_class_the_model_lacks_counts_as_missed(trained, tiny_data, tmp_path):
    shutil.copytree(tiny_data, tmp_path / "data")
    (tmp_path / "data/val/labelTxt/blank.txt").write_text("0 0 9 0 9 9 0 9 bridge 0")
    expected = json.loads((trained.folder / "metrics.json").read_text())["AP"]
    assert api.test(DEMO, trained.folder / "iter_600.pth", tmp_path / "data").ap == expected | {
        "bridge": 0
    }


def test_the_papers_schedule_runs(tiny_data, tmp_path):
    config = stock.small_config(tmp_path, str(packaged_configs() / "ape/ape_r50_pafpn_18e_dota.py"))
    config.model.roi_head.fc_channels = 8
    config.train_dataloader.update(num_workers=1)
    config.train_dataloader.dataset.dataset.pipeline[1].size = 64
    config.model.test_cfg.rpn.max_per_img = 5
    config.dump(tmp_path / "small.py")
    api.train(
        tmp_path / "small.py", tiny_data, tmp_path / "run", options={"param_scheduler.0.end": 5}
    )
    last = torch.load(tmp_path / "run/epoch_18.pth", weights_only=True)
    assert last["optimizer"]["param_groups"][0]["lr"] == pytest.approx(0.00125 / 100)


def test_a_stock_config_trains_on_data_and_its_own_checkpoints_open(tiny_data, tmp_path):
    config = stock.small_config(tmp_path, stock.ORIENTED_RCNN, "train_cfg = dict(max_epochs=1)")
    config.train_dataloader.update(num_workers=0, persistent_workers=False)
    for step in (
        config.train_dataloader.dataset.pipeline[3],
        config.val_dataloader.dataset.pipeline[1],
        config.test_dataloader.dataset.pipeline[1],
    ):
        step.scale = (96, 96)
    config.dump(tmp_path / "small.py")
    report = api.train(tmp_path / "small.py", tiny_data, tmp_path / "run")
    model = api.load_model(tmp_path / "run/model.pth")
    assert model.detect(tiny_data / "val/images/val000.png").quads.max() > 120

    # As MMEngine writes it: with a log history that torch refuses to load by itself.
    checkpoint = torch.load(tmp_path / "run/epoch_1.pth", weights_only=True)
    del checkpoint["card"]
    torch.save(
        checkpoint | dict(message_hub=MessageHub.get_current_instance().state_dict()),
        tmp_path / "stock.pth",
    )
    assert api.test(tmp_path / "small.py", tmp_path / "stock.pth", tiny_data).ap == report.ap
    image = tiny_data / "val/images/val000.png"
    found = api.predict(tmp_path / "stock.pth", image, config=tmp_path / "small.py")["val000"]
    assert np.array_equal(found.quads, model.detect(image).quads)


def test_a_stock_mmdetection_config_learns_horizontal_boxes(tiny_data, tmp_path):
    config = stock.small_config(
        tmp_path, stock.HORIZONTAL_RETINANET, "train_cfg = dict(max_epochs=1)"
    )
    config.train_dataloader.update(num_workers=0, persistent_workers=False)
    for step in configs.parts_in([config.train_dataloader, config.val_dataloader], "Resize"):
        step["scale"] = (128, 96)
    config.model.test_cfg.score_thr = 0.009
    config.dump(tmp_path / "small.py")
    api.train(tmp_path / "small.py", tiny_data, tmp_path / "run")
    found = api.load_model(tmp_path / "run/model.pth").detect(tiny_data / "val/images/val000.png")
    assert len(found) and np.array_equal(found.quads, found.upright().quads)
    assert "task=2" in next(tmp_path.glob("run/*/config.py")).read_text()


def test_refitting_keeps_the_classes_that_it_shares(trained, tiny_data, tmp_path):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    for path in data.glob("*/labelTxt/*"):
        lines = path.read_text().replace("plane", "zeppelin").splitlines(keepends=True)
        path.write_text("".join(line for line in lines if "ship" not in line))
    options = steps(1) | {"optim_wrapper.optimizer.lr": 0}
    api.train(DEMO, data, tmp_path / "run", start_from=trained.model, refit=True, options=options)
    old = torch.load(trained.model, weights_only=True)
    new = torch.load(tmp_path / "run/model.pth", weights_only=True)
    assert new["classes"] == ["truck", "zeppelin"]
    name = "roi_head.bbox_head.1.fc_cls.weight"
    before, after = old["state_dict"][name], new["state_dict"][name]
    assert torch.equal(after[[0, 2]], before[[2, 3]])
    assert not (after[1] == before).any()
    assert torch.equal(*(each["state_dict"]["backbone.conv1.weight"] for each in (old, new)))


def test_a_val_scene_that_the_model_would_refuse_stops_the_run_at_once(tiny_data, tmp_path):
    data = shutil.copytree(tiny_data, tmp_path / "data")
    write_geotiff(data / "val/images/odd.tif", np.zeros((9, 9, 6), "uint8"))
    with pytest.raises(InputError, match=r"odd\.tif has 6 bands"):
        api.train(DEMO, data, tmp_path / "run")
    assert not (tmp_path / "run").exists()
