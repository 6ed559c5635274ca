from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import cv2
import numpy as np
import pytest
import torch
from mmengine.registry import DATASETS

from rs_plugins.engine.data.transforms import LoadScene, RandomView
from rs_plugins.errors import InputError
from rs_plugins.imagery import tile_cache
from rs_plugins.imagery.drawing import write_png
from rs_plugins.imagery.opening import locate
from rs_plugins.imagery.pixel_reader import PixelReader
from rs_plugins.tiling.sampling import TrainingTile, repeats

PACK = dict(type="mmdet.PackDetInputs")
LABELS = "gsd:1\r\n10 20 50 20 50 30 10 30 ship 0\r\n150 60 180 60 180 90 150 90 car 1\r\n"


@pytest.fixture
def split(tmp_path):
    image = np.zeros((100, 200, 3), np.uint8)
    image[20:30, 10:50] = (255, 0, 0)
    for folder in ("images", "labelTxt"):
        (tmp_path / folder).mkdir()
    write_png(tmp_path / "images/a.png", image)
    (tmp_path / "labelTxt/a.txt").write_text(LABELS)
    return tmp_path


def dataset(split, *pipeline, **options):
    return DATASETS.build(
        dict(type="SceneDataset", data_root=split, pipeline=[*pipeline, PACK], **options)
    )


@pytest.mark.parametrize(
    "loading",
    [
        [dict(type="LoadScene")],
        [dict(type="mmdet.LoadImageFromFile"), dict(type="mmdet.LoadAnnotations", box_type="qbox")],
    ],
)
def test_our_pipeline_and_the_stock_one_see_the_same(split, loading):
    item = dataset(split, *loading)[0]
    objects, ignored = item["data_samples"].gt_instances, item["data_samples"].ignored_instances
    assert item["inputs"][:, 25, 30].tolist() == [0, 0, 255]
    assert objects.bboxes.tensor.tolist() == [[10, 20, 50, 20, 50, 30, 10, 30]]
    assert (objects.labels.tolist(), ignored.labels.tolist()) == ([1], [0])


def test_tiles_are_samples_with_classes_of_their_own(split):
    tiles = dataset(split, dict(type="LoadScene"), dict(type="RandomView", size=100), tile_size=100)
    assert [tiles.get_cat_ids(index) for index in range(len(tiles))] == [[1], [0]]
    assert [int((tile["inputs"][2] == 255).sum()) for tile in (tiles[0], tiles[1])] == [400, 0]


def test_crowded_tiles_repeat(split):
    (split / "labelTxt/a.txt").write_text("10 20 50 20 50 30 10 30 ship 0\n" * 5)
    assert [len(dataset(split, tile_size=100, max_repeats=most)) for most in (1, 2, 8)] == [2, 3, 4]


def test_an_unreadable_image_stops_the_build(split):
    (split / "images/b.png").write_bytes(b"not an image")
    with pytest.raises(InputError, match=r"b\.png is not a readable image"):
        dataset(split)


@pytest.mark.parametrize("options", [dict(), dict(zoom=(0.7, 1.5), any_angle_prob=1)])
def test_labels_follow_the_pixels(split, options):
    views = dataset(split, dict(type="LoadScene"), dict(type="RandomView", size=400, **options))
    for _ in range(12):
        item = views[0]
        bgr = item["inputs"].float()
        moments = cv2.moments(
            (bgr[2] - bgr[0] * 124 / 104).clamp(min=0).where(bgr[0] < 5, 0).numpy() / 255
        )
        corners = item["data_samples"].gt_instances.bboxes.tensor.view(4, 2).numpy()
        centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5
        assert corners.mean(axis=0) == pytest.approx(centre, abs=0.1)
        assert cv2.contourArea(corners) == pytest.approx(moments["m00"], rel=0.03)


def test_a_cut_object_is_ignored_and_not_dropped():
    quads = torch.tensor([[x, 0.0, x + 10, 0, x + 10, 5, x, 5] for x in (2, 22, 28, 40)])
    sample = dict(img=np.zeros((30, 60, 3), np.uint8), height=30, width=60, window=(0, 0, 30, 30))
    view = RandomView(30)(
        sample | dict(gt_bboxes=quads, gt_bboxes_labels=np.arange(4), gt_ignore_flags=np.zeros(4))
    )
    assert view["gt_bboxes_labels"].tolist() == [0, 1, 2]
    assert view["gt_ignore_flags"].tolist() == [False, False, True]


@pytest.mark.parametrize("zoom", [0.5, 1, 2])
def test_tiles_fall_somewhere_new_and_their_labels_follow(split, zoom):
    tiles = dataset(split, dict(type="LoadScene"), tile_size=int(64 * zoom), scales=[zoom])
    index = next(each for each in range(len(tiles)) if tiles.get_cat_ids(each) == [1])
    places = set()
    for _ in range(10):
        item = tiles[index]
        box = item["data_samples"].gt_instances.bboxes.tensor[0, [0, 1, 4, 5]]
        left, top, width, height = cv2.boundingRect((item["inputs"][2] > 127).byte().numpy())
        assert box.tolist() == pytest.approx([left, top, left + width, top + height], abs=0.51)
        places.add((left, top))
    assert len(places) > 5


def test_an_object_cut_by_the_tile_is_ignored(split):
    sample = dataset(split, tile_size=100).get_data_info(0)
    kept = [LoadScene()(sample | dict(window=(left, 0, left + 100, 100))) for left in (20, 25)]
    assert [each["gt_ignore_flags"].tolist() for each in kept] == [[False], [True]]
    assert [next(iter(each["instances"]))["ignore_flag"] for each in kept] == [0, 1]


def test_rare_classes_repeat_and_background_keeps_its_share():
    tiles = [
        TrainingTile(0, (), 1, np.array(labels, int)) for labels in [[0]] * 99 + [[1]] + [[]] * 400
    ]
    counts = repeats(tiles, max_repeats=1, balance=0.25, background=0.2)
    assert (counts[:99].sum(), counts[99], counts[100:].sum()) == (99, 5, 26)


def test_large_scenes_are_cached_until_they_change(split, monkeypatch, tmp_path_factory):
    monkeypatch.setattr(tile_cache, "LEAST_PIXELS", 0)
    monkeypatch.setenv("RS_PLUGINS_CACHE", str(tmp_path_factory.mktemp("cache")))
    before = set(split.rglob("*"))
    tiles = dataset(split, dict(type="LoadScene"), tile_size=256)
    (first,) = tile_cache.cache_folder().glob("*/*")
    assert tiles[0]["inputs"][:, 25, 30].tolist() == [0, 0, 255]

    write_png(split / "images/a.png", np.full((100, 200, 3), 9, np.uint8))
    tiles = dataset(split, dict(type="LoadScene"), tile_size=256)
    with ThreadPoolExecutor(4) as workers:
        assert all((each["inputs"] == 9).all() for each in workers.map(tiles.__getitem__, [0] * 8))
    (second,) = tile_cache.cache_folder().glob("*/*")
    assert second != first
    assert set(split.rglob("*")) == before


def test_an_interrupted_copy_is_never_read(split, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("RS_PLUGINS_CACHE", str(tmp_path_factory.mktemp("cache")))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("os.fsync", mock.Mock(side_effect=KeyboardInterrupt))
        tile_cache.copy_of(locate(split / "images/a.png"), PixelReader([1, 2, 3]))
    assert not list(tile_cache.cache_folder().glob("*/*"))
