"""Which views a run is given at its end."""

import numpy as np
import pytest
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

from rs_plugins import api
from rs_plugins.datasets.synthetic import write_scene
from rs_plugins.training.settings import read_config

CORNERS = [4, 8, 34, 8, 34, 18, 4, 18]


class Stopped(Exception):
    pass


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Gives for each step whether its views were the one scene, under a quarter turn or a flip."""
    for split, shade in dict(train=60, val=70).items():
        image = np.full((96, 96, 3), shade, np.uint8)
        image[8:18, 4:34] = 250
        write_scene(tmp_path / "data" / split, split, image, np.array([CORNERS]), ["ship"])
    plain, stops = {}, set()

    class Watch(Hook):
        def before_train_iter(self, runner, batch_idx, data_batch):
            if runner.iter in stops:
                raise Stopped
            boxes = (each.gt_instances.bboxes.tensor for each in data_batch["data_samples"])
            sides = [
                [np.ptp(box.reshape(4, 2), axis=0).tolist() for box in it.numpy()] for it in boxes
            ]
            plain[runner.iter] = all(each in ([[30, 10]], [[10, 30]]) for each in sides)

    monkeypatch.setitem(HOOKS.module_dict, "Watch", Watch)

    def run(loop, workers=0, stop=None):
        config = read_config("ape_demo.py")
        loader, config.train_cfg, config.param_scheduler = config.train_dataloader, loop, None
        loader.update(num_workers=workers, persistent_workers=bool(workers))
        loader.dataset.update(times=8, max_repeats=1)
        loader.dataset.pipeline[1].update(size=96, zoom_prob=0, any_angle_prob=1)
        if "max_epochs" in loop:
            loader.sampler.type = "DefaultSampler"
        config.default_hooks.checkpoint.interval = 1
        config.custom_hooks = [dict(type="PlainViewsHook", share=0.4), dict(type="Watch")]
        config.dump(tmp_path / "config.py")
        stops.clear(), stops.add(stop), plain.clear()
        api.train(tmp_path / "config.py", tmp_path / "data", tmp_path / "run", resume=True)
        return plain

    return run


@pytest.mark.parametrize(
    "loop",
    [
        dict(type="IterBasedTrainLoop", max_iters=10, val_interval=10),
        dict(type="EpochBasedTrainLoop", max_epochs=5, val_interval=5),
    ],
)
def test_the_last_views_are_plain_in_a_loaders_workers_too(train, loop):
    assert list(train(loop, workers=1).values()) == [False] * 6 + [True] * 4


def test_a_run_that_is_resumed_near_its_end_goes_on_with_plain_views(train):
    loop = dict(type="IterBasedTrainLoop", max_iters=10, val_interval=10)
    with pytest.raises(Stopped):
        train(loop, stop=8)
    assert train(loop) == {8: True, 9: True}


def test_objects_that_face_another_way_are_found(tmp_path):
    """Training shows bars that lie across as ships, and nothing that stands upright."""
    random = np.random.default_rng(0)
    for split, (width, height) in dict(train=(26, 8), val=(8, 26)).items():
        for number in range(6):
            image, quads = random.integers(40, 90, (96, 96, 3), np.uint8), []
            for x, y in random.integers(4, 18, (4, 2)) + 48 * np.array(list(np.ndindex(2, 2))):
                image[y : y + height, x : x + width] = 220
                quads.append([x, y, x + width, y, x + width, y + height, x, y + height])
            write_scene(
                tmp_path / "data" / split, f"{split}{number}", image, np.array(quads), ["ship"] * 4
            )
    config = read_config("fast_quick.py", {"model.backbone.init_cfg": None})
    config.fit_to_data, config.custom_hooks[1].share = False, 1
    config.train_dataloader.dataset.pipeline[1].update(size=64)
    config.dump(tmp_path / "config.py")
    report = api.train(tmp_path / "config.py", tmp_path / "data", tmp_path / "run", steps=200)
    assert report.mean_ap > 0.8
