"""A dataset's declarations are obeyed, splits do not leak, and predictions are not labels."""

import json

import numpy as np
import pytest
import rasterio
import shapely

from rs_plugins.datasets.checking import check_dataset
from rs_plugins.datasets.reading import read_dataset
from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from rs_plugins.formats.labels.record import classes_of
from rs_plugins.scoring.folders import score_folder
from tests.layouts import NORTH_UP, UTM, write_files, write_geotiff

ROW, LINE = "0 0.5 0.5 0.2 0.2\n", "1 1 9 1 9 5 1 5 {} 0\n"


def images(*names):
    """Each of another size, so that none is a copy of another."""
    return {f"{name}.png": (20 + number, 20) for number, name in enumerate(names)}


def yolo(*names):
    return images(*names) | {f"{name.replace('images', 'labels')}.txt": ROW for name in names}


def splits(root, **options):
    dataset = read_dataset(root, Findings(), **options)
    return {
        split: sorted(f"{each.image.stem}:{len(each.labels.objects)}" for each in scenes)
        for split, scenes in dataset.splits.items()
    }


def test_a_yaml_file_is_obeyed_exactly(tmp_path):
    files = yolo("images/clean/a", "images/train/old", "images/x/b", "images/x/c")
    files |= {
        "empty/sea.png": (9, 9),
        "raw/labels/a.txt": ROW * 3,
        "held.txt": "./images/x/b.png\r\n",
    }
    files["data.yaml"] = "train: [images/clean, empty]\nval: held.txt\nnames: {0: ship}"
    assert splits(write_files(tmp_path, files)) == dict(train=["a:1", "sea:0"], val=["b:1"])


def test_split_lists_and_a_names_file_are_obeyed(tmp_path):
    files = yolo("images/a", "images/b") | images("x", "x", "x", "images/c")
    del files["x.png"]
    files |= {
        "obj.names": "oil tank\n\n",
        "train.txt": "images/a.png\nimages/c.png",
        "val.txt": "images/b.png",
    }
    assert splits(write_files(tmp_path, files)) == dict(train=["a:1", "c:0"], val=["b:1"])
    assert classes_of(read_dataset(tmp_path, Findings()).scenes) == ["oil tank"]


def test_the_protocol_chooses_dotas_labels_and_two_readings_are_refused(tmp_path):
    files = {
        "labelTxt-v1.0/a.txt": LINE.format("ship"),
        "labelTxt-v1.5/a.txt": LINE.format("ship") * 2,
    }
    write_files(tmp_path, images("images/a") | files)
    assert splits(tmp_path, protocol="dota-v1.5") == {"": ["a:2"]}
    assert splits(tmp_path, protocol="dota-v1.0") == {"": ["a:1"]}
    with pytest.raises(InputError, match=r"v1\.0.*v1\.5"):
        splits(tmp_path)


@pytest.mark.parametrize("names", [("train", "val", "test"), ("train_set", "Valid", "testing")])
def test_test_joins_neither_train_nor_val(tmp_path, names):
    write_files(
        tmp_path, yolo(*(f"{name}/images/{stem}" for name, stem in zip(names, "abc", strict=True)))
    )
    assert splits(tmp_path) == dict(train=["a:1"], val=["b:1"], test=["c:1"])


def test_a_copy_of_a_val_image_leaves_training(tmp_path):
    files = yolo("train/images/a", "train/images/b", "val/images/c")
    files["val/images/c.png"] = files["train/images/b.png"]
    found = check_dataset(write_files(tmp_path, files), None, None)
    assert "1 in train, 1 in val" in found.summary[1]
    assert len(found.summary) == 3 and "val c is train b" in found.summary[2]


def test_two_flights_may_share_a_name_and_spellings_are_one_class(tmp_path):
    files = images("images/north/0001", "images/south/0001")
    files["labelTxt/north/0001.txt"] = LINE.format("small vehicle")
    files["labelTxt/south/0001.txt"] = LINE.format("Small-Vehicle") * 2
    scenes = read_dataset(write_files(tmp_path, files), Findings()).scenes
    assert [len(each.labels.objects) for each in scenes] == [1, 2]
    assert len({each.name for each in scenes}) == 2 and len(classes_of(scenes)) == 1


def test_a_layer_labels_only_what_it_touches_and_only_its_labelled_area(tmp_path):
    def feature(name, *bounds):
        shape = shapely.affinity.affine_transform(shapely.box(*bounds), NORTH_UP.to_shapely())
        return dict(type="Feature", geometry=shape.__geo_interface__, properties={"class": name})

    for name, left in dict(a=0, far=5000).items():
        place = NORTH_UP @ rasterio.Affine.translation(left, 0)
        write_geotiff(tmp_path / f"{name}.tif", np.full((50, 100, 3), 9, "uint8"), place)
    features = [feature("car", 10, 10, 20, 15), feature("labelled area", 0, 0, 40, 50)]
    layer = dict(type="FeatureCollection", crs=dict(type="name", properties=dict(name=UTM)))
    (tmp_path / "labels.geojson").write_text(json.dumps(dict(layer, features=features)))
    (scene,) = read_dataset(tmp_path, Findings()).scenes
    assert list(scene.labels.names) == ["car"]
    assert scene.labels.labelled_part(100, 50).bounds == pytest.approx((0, 0, 40, 50))


@pytest.mark.parametrize(
    ("name", "image", "cause"),
    [("car", "a", "None of the classes"), ("ship", "b", "does not label")],
)
def test_detections_of_other_classes_or_images_are_an_error(tmp_path, name, image, cause):
    files = {
        "labelTxt/a.txt": LINE.format("ship"),
        f"found/Task1_{name}.txt": f"{image} 0.9 1 1 9 1 9 5 1 5",
    }
    with pytest.raises(InputError, match=cause):
        score_folder(write_files(tmp_path, files) / "found", tmp_path / "labelTxt")
