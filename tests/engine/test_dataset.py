import cv2
import numpy as np
import pytest
import torch
from mmengine.registry import DATASETS

from rs_plugins.engine.transforms import RandomView
from rs_plugins.errors import InputError
from rs_plugins.formats.drawing import write_png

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
