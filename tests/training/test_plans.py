"""What a run takes from its data and its options, and what it holds to when it goes on."""

import json
import shutil
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from mmengine.registry import DefaultScope

from rs_plugins import api
from rs_plugins.datasets.reading import read_scenes
from rs_plugins.datasets.synthetic import write_dataset
from rs_plugins.engine import configs
from rs_plugins.engine.data.transforms import HideIgnored
from rs_plugins.errors import InputError
from rs_plugins.files.outputs import locked
from rs_plugins.imagery.scene import read_image
from rs_plugins.training.settings import read_config
from tests import stock
from tests.commands import call, run_command
from tests.layouts import write_geotiff
from tests.plans import plan_for, planned

DEMO = "ape_demo.py"
CHEAP = {"model.test_cfg.rpn.max_per_img": 5, "default_hooks.checkpoint.interval": 2}


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    write_dataset(root := tmp_path_factory.mktemp("few"), train=6, val=2, size=160, seed=6)
    return root


def test_resume_applies_a_new_rate_and_refuses_other_changes_by_name(few, tmp_path, capsys):
    data, run = shutil.copytree(few, tmp_path / "data"), tmp_path / "run"

    def train(steps, **options):
        options |= {"param_scheduler": None, "train_cfg.max_iters": steps}
        api.train(DEMO, data, run, resume=True, options=CHEAP | options)

    train(2)
    train(4, **{"optim_wrapper.optimizer.lr": 1e-5})
    assert "optimizer.lr was 0.002 and is now 1e-05" in capsys.readouterr().err
    groups = torch.load(run / "iter_4.pth", weights_only=True)["optimizer"]["param_groups"]
    assert groups[0]["lr"] == 1e-5
    with pytest.raises(InputError, match="batch_size was 4 and is now 3"):
        train(6, **{"train_dataloader.batch_size": 3})
    (data / "train/labelTxt/train001.txt").write_text("1 1 9 1 9 9 1 9 ship 0")
    with pytest.raises(InputError, match="changed, such as train001"):
        train(6)


def test_a_run_leaves_out_a_leak_and_saves_its_splits(few, tmp_path, capsys):
    data = shutil.copytree(few, tmp_path / "data")
    shutil.copytree(data / "val", data / "test")
    for part in ("images/{}.png", "labelTxt/{}.txt"):
        shutil.copy(data / "val" / part.format("val000"), data / "train" / part.format("copy"))
    report = api.train(DEMO, data, tmp_path / "run", steps=2, options=CHEAP)
    said = capsys.readouterr().err
    assert "val val000 is train copy" in said and "Training: 2 steps" in said and "Next:" in said
    assert "mmengine" not in said and "own modules" not in said
    splits = json.loads((tmp_path / "run/splits.json").read_text())
    assert {name: len(each) for name, each in splits.items()} == dict(train=6, val=2, test=2)
    files = dict(work_dir=tmp_path / "t", show_dir="drawn", out=tmp_path / "t/found.pkl")
    assert (
        api.test(DEMO, tmp_path / "run/model.pth", data, split="test", options=CHEAP, **files).ap
        == report.ap
    )
    made = {path.name for path in (tmp_path / "t").rglob("*")}
    assert made >= {"test_metrics.json", "val000.png", "found.pkl"}


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("steps=2", "--steps N"),
        ("modle.x=1", "Did you mean model"),
        ("model.neck.widht=2", "widht"),
    ],
)
def test_an_option_that_nothing_reads_is_refused(few, tmp_path, capsys, option, cause):
    assert call("train", DEMO, "--data", few, "--work-dir", tmp_path, "--cfg-options", option) == 1
    assert cause in capsys.readouterr().err


def test_five_deep_bands_train_with_one_radiometry(few, tmp_path):
    def deep(image):
        pixels = read_image(image).astype("uint16") * 9 + 500
        return np.dstack([pixels, pixels[..., :2] * 2])

    for split in ("train", "val"):
        shutil.copytree(few / split / "labelTxt", tmp_path / split / "labelTxt")
        for scene in read_scenes(few / split):
            write_geotiff(tmp_path / split / f"images/{scene.name}.tif", deep(scene.image))
    api.train(
        DEMO, tmp_path, tmp_path / "run", steps=2, bands=[1, 2, 3, 4, 5], amp=True, options=CHEAP
    )
    stored = torch.load(tmp_path / "run/model.pth", weights_only=True)
    assert stored["state_dict"]["backbone.conv1.weight"].shape[1] == 5
    white = stored["preprocessing"]["radiometry"]["white"]
    assert white[3] == pytest.approx(2 * white[0], rel=0.01)

    # A chip, its scene and a cloudy one all reach the network alike, and not through 8 bits.
    model, scene = api.load_model(tmp_path / "run/model.pth"), deep(scene.image)
    cloudy = np.vstack([scene, scene[:50] + 20_000])
    seen = []
    for each in (scene, scene[:64, :64], cloudy):
        with model.detect(each).source.open() as opened:
            seen.append(opened.pixels((0, 0, 64, 64)).values)
    assert np.array_equal(seen[0], seen[1]) and np.array_equal(seen[0], seen[2])
    assert (seen[0] % 1).any()


def test_fine_tuning_keeps_the_scale_and_every_class(few, tmp_path):
    options = CHEAP | dict(fit_to_data=True)
    api.train(DEMO, few, tmp_path / "a", steps=2, options=options)
    data = shutil.copytree(few, tmp_path / "data")
    for path in data.glob("*/labelTxt/*"):
        path.write_text("1 1 5 1 5 3 1 3 car 0")
    api.train(
        DEMO, data, tmp_path / "b", steps=2, start_from=tmp_path / "a/model.pth", options=options
    )
    old, new = (api.load_model(tmp_path / run / "model.pth") for run in "ab")
    assert new.classes == [*old.classes, "car"]
    assert new.card.preprocessing.zoom == old.card.preprocessing.zoom == 1


def test_a_users_own_backbone_and_accelerate_are_recorded(few, tmp_path):
    (tmp_path / "my_parts.py").write_text(
        "from mmdet.models import ResNet\nfrom mmrotate.registry import MODELS\n"
        "@MODELS.register_module()\nclass MyNet(ResNet): pass\n"
    )
    (tmp_path / "mine.py").write_text(
        "_base_ = 'rs_plugins::ape/ape_demo.py'\nmodel = dict(backbone=dict(type='MyNet'))\n"
        "custom_imports = dict(imports=['rs_plugins.accelerate', 'my_parts'])\n"
    )
    options = "--data", few, "--work-dir", tmp_path, "--steps", 2
    finished = run_command(
        "rs-plugins", "train", tmp_path / "mine.py", *options, PYTHONPATH=str(tmp_path)
    )
    assert finished.returncode == 0, finished.stderr[-3000:]
    probe = (
        "import sys; from rs_plugins import api; api.load_model(sys.argv[1]).detect(sys.argv[2]); "
        "assert 'rs_plugins.accelerate' in sys.modules"
    )
    finished = run_command(
        sys.executable, "-c", probe, tmp_path / "model.pth", few / "val/images/val000.png"
    )
    assert finished.returncode == 0, finished.stderr[-3000:]
    assert "OneDL" not in finished.stdout + finished.stderr


def test_a_stock_test_pipeline_is_followed(few, tmp_path):
    config = stock.small_config(tmp_path, stock.RTMDET)
    config.test_dataloader.dataset.data_root = str(few / "train")
    config.dump(tmp_path / "small.py")
    with DefaultScope.overwrite_default_scope("mmrotate"):
        weights = stock.build(config).state_dict()
    meta = dict(dataset_meta=dict(classes=("plane", "ship", "truck")))
    torch.save(dict(state_dict=weights, meta=meta), tmp_path / "stock.pth")
    model, shapes = api.load_model(tmp_path / "stock.pth", tmp_path / "small.py"), []

    def watching(tiles):
        shapes.extend(each.shape[:2] for each in tiles)
        return model.runner(tiles)

    watching.batch_pixels, image = 0, np.zeros((700, 1000, 3), np.uint8)
    replace(model, runner=watching).detect(image)
    assert shapes == [(1024, 1024)]
    replace(model, runner=watching).with_tiles(512).detect(image)
    assert len(shapes) > 4 and set(shapes[1:]) == {(512, 512)}

    config.test_dataloader.dataset.update(type="SceneDataset", indices=1)
    config.dump(tmp_path / "small.py")
    report = api.test(tmp_path / "small.py", tmp_path / "stock.pth")
    first = read_scenes(few / "train")[0]
    assert sum(each.objects for each in report.curves.values()) == len(first.labels.objects)

    config.test_dataloader.dataset.pipeline.insert(1, dict(type="mmdet.CenterCrop", crop_size=9))
    config.dump(tmp_path / "small.py")
    with pytest.raises(InputError, match="CenterCrop"):
        api.load_model(tmp_path / "stock.pth", tmp_path / "small.py")


def test_stock_models_do_not_learn_ignored_objects_as_background(few, tmp_path):
    config, _ = planned(stock.small_config(tmp_path, stock.ORIENTED_RCNN), few)
    assigners = configs.parts_in(config.model.train_cfg, "SparseMaxIoUAssigner")
    assert [each["spare_ignored"] for each in assigners] == [True, True]
    config, _ = planned(stock.small_config(tmp_path, stock.RTMDET), few)
    assert configs.parts_in(config.train_dataloader, "HideIgnored")
    boxes = torch.tensor([[0.0, 0, 4, 4], [5, 5, 9, 9]])
    sample = dict(img=np.zeros((9, 9, 3), np.uint8), gt_bboxes=boxes, gt_ignore_flags=[True, False])
    painted = HideIgnored()(sample)["img"].any(axis=2)
    assert painted[:4, :4].all() and not painted[5:, 5:].any()


@pytest.mark.parametrize("name", ["best_quick.py", "dfsnet_quick.py", "fast_quick.py"])
def test_a_timm_backbone_is_one_setting(few, tmp_path, name):
    pytest.importorskip("timm")
    options = {"timm_backbone": "convnext_atto.d2_in1k", "model.backbone.init_cfg": None}
    config, _ = planned(read_config(name, options), few)
    with DefaultScope.overwrite_default_scope("mmrotate"):
        losses = stock.train_steps(stock.build(config), 1, box_type="qbox")
    assert config.model.backbone.name == "convnext_atto" and np.isfinite(losses[0]["loss"])


def test_the_levels_keep_the_contrast_of_vessels_on_open_water(tmp_path):
    rng = np.random.default_rng(0)
    for split in ("train", "val"):
        pixels = rng.normal(300, 10, (200, 200, 3)).astype("uint16")
        pixels[20:26, 30:50] = rng.integers(1500, 4000, (6, 20, 1))
        write_geotiff(tmp_path / split / "a.tif", pixels)
        (tmp_path / split / "a.txt").write_text("30 20 50 20 50 26 30 26 vessel")
    levels = plan_for(read_config("ape_demo.py"), tmp_path).card.preprocessing.levels
    assert max(levels.black) < 300 and 3500 < min(levels.white) <= 4000


def test_a_second_run_in_the_same_work_folder_is_refused(tiny_data, tmp_path):
    with locked(tmp_path), pytest.raises(InputError, match="Another run is writing"):
        api.train("ape_demo.py", tiny_data, tmp_path, overwrite=True)
