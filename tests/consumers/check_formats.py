"""What we write opens in the tools that it is for. `make lane-consumers` installs those."""

import numpy as np
import pytest

from rs_plugins import api
from rs_plugins.datasets.conversion import convert
from rs_plugins.files.findings import Findings
from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.overlap import overlaps
from rs_plugins.geometry.shapes import box_corners
from rs_plugins.imagery.drawing import write_png
from tests.runners import model_of

CLASSES = ["tennis court", "épicéa"]
# The second reaches out of its image.
OBJECTS = Objects.of(
    [box_corners(60, 40, 50, 16, 0.5), box_corners(195, 60, 30, 10, 0)], [0, 1], 0.9
)


def assert_is_first(corners):
    assert overlaps(np.reshape(corners, (1, 8)).astype(float), OBJECTS.quads[:1]) > 0.99


@pytest.fixture
def data(tmp_path):
    rows = zip(OBJECTS.quads.tolist(), CLASSES, strict=True)
    labels = "gsd:0.5\n" + "".join(f"{' '.join(map(str, quad))} {name} 0\n" for quad, name in rows)
    for number in range(5):
        pixels = np.random.default_rng(number).integers(0, 255, (100, 200, 3), np.uint8)
        write_png(tmp_path / f"data/{number}.png", pixels)
        (tmp_path / f"data/{number}.txt").write_text(labels, "utf-8")
    return tmp_path / "data"


def converted(data, format):
    convert(data, format, data.with_name("out"), Findings())
    return data.with_name("out")


def predicted(data, format):
    model = model_of(lambda tiles: [OBJECTS], classes=CLASSES)
    api.predict(model, data, data.with_name("out"), format=format)
    return data.with_name("out")


def test_ultralytics_loads_every_image(data):
    from ultralytics.data.dataset import YOLODataset
    from ultralytics.data.utils import check_det_dataset

    about = check_det_dataset(str(converted(data, "yolo-obb") / "data.yaml"), autodownload=False)
    sets = (YOLODataset(img_path=about[it], data=about, task="obb") for it in ("train", "val"))
    images = [image for each in sets for image in each.labels]
    assert list(about["names"].values()) == CLASSES
    assert [len(each["cls"]) for each in images] == [2] * 5
    assert_is_first(images[0]["segments"][0] * (200, 100))


@pytest.mark.parametrize("write", [converted, predicted])
def test_pycocotools(data, write):
    from pycocotools.coco import COCO

    coco = COCO(next(write(data, "coco").rglob("*.json")))
    assert [each["name"] for each in coco.cats.values()] == CLASSES and len(coco.anns) == 10
    assert coco.annToMask(coco.anns[1]).sum() == pytest.approx(50 * 16, rel=0.02)


def test_datumaro_reads_coco(data):
    """CVAT's importers are a fork of Datumaro."""
    import datumaro

    items = datumaro.Dataset.import_from(str(converted(data, "coco")), "coco_instances")
    shapes = [it for item in items for it in item.annotations if isinstance(it, datumaro.Polygon)]
    assert len(shapes) == 10
    assert_is_first(next(each for each in shapes if each.label == 0).points)


def test_labelme(data):
    from labelme._label_file import read_label_file

    shapes = read_label_file(str(predicted(data, "labelme") / "0.json")).shapes
    assert [each["label"] for each in shapes] == CLASSES
    assert_is_first(shapes[0]["points"])


def test_x_anylabeling(data):
    from anylabeling.views.labeling.label_file import LabelFile

    shapes = LabelFile(str(predicted(data, "anylabeling") / "0.json")).shapes
    assert [(each.label, each.shape_type) for each in shapes] == [
        (it, "rotation") for it in CLASSES
    ]
    assert_is_first([(each.x(), each.y()) for each in shapes[0].points])


def test_mmrotate(data):
    from mmrotate.datasets import DOTADataset

    dataset = DOTADataset(
        data_root=str(converted(data, "dota") / "train"),
        ann_file="labelTxt",
        data_prefix=dict(img_path="images"),
        metainfo=dict(classes=["tennis-court", "épicéa"]),
    )
    instances = dataset.get_data_info(0)["instances"]
    assert len(dataset) == 5 and [each["bbox_label"] for each in instances] == [0, 1]
    assert_is_first(instances[0]["bbox"])
