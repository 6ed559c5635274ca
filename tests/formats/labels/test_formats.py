"""One image with the same two objects, as every tool saves them."""

import json
import math
import os
import random
import re
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import shapely
from PIL import Image
from pyproj import Transformer

from rs_plugins.datasets.conversion import convert
from rs_plugins.datasets.reading import read_dataset, read_scenes
from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from tests.layouts import NORTH_UP, UTM, write_files, write_geotiff

# 50 by 10 round (60, 40), turned clockwise by atan(3/4); and an upright box.
SHIP = [43, 21, 83, 51, 77, 59, 37, 29]
CAR = [120, 10, 140, 10, 140, 20, 120, 20]
ANGLE, SIZE = math.atan2(3, 4), (200, 100)
IMAGE = {"images/a.png": SIZE}


def tags(**values):
    return "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())


def voc(ship):
    car = tags(name="petit café", bndbox=tags(xmin=120, ymin=10, xmax=140, ymax=20))
    return tags(annotation=tags(object=tags(name="ship", robndbox=ship)) + tags(object=car))


def shares(quad):
    return " ".join(map(str, np.divide(quad, SIZE * 4)))


def coco(outline):
    return json.dumps(
        dict(
            images=[dict(id=7, file_name="C:\\data\\a.png")],
            categories=[dict(id=3, name="ship"), dict(id=9, name="petit café")],
            annotations=[
                dict(image_id=7, category_id=3, bbox=[37, 21, 46, 38], segmentation=[outline]),
                dict(image_id=7, category_id=9, bbox=[120, 10, 20, 10], segmentation=[]),
            ],
        )
    )


def on_map(quad, crs):
    to_crs = Transformer.from_crs(UTM, crs, always_xy=True)
    return shapely.Polygon(
        [to_crs.transform(*(NORTH_UP @ tuple(xy))) for xy in np.reshape(quad, (4, 2))]
    )


def geojson(crs="EPSG:4326", /, **header):
    features = [
        dict(
            type="Feature",
            properties=dict(Class=name),
            geometry=shapely.geometry.mapping(on_map(quad, crs)),
        )
        for name, quad in (("ship", SHIP), ("petit café", CAR))
    ]
    return json.dumps(dict(type="FeatureCollection", features=features, **header))


DIOR_TAGS = [
    f"{axis}_{corner}"
    for corner in ("left_top", "right_top", "right_bottom", "left_bottom")
    for axis in "xy"
]
YOLO = f"1 {shares(SHIP)}\n0 {shares(CAR)}\n"
YAML = "path: /nowhere\ntrain: images\nnames:\n  0: petit café\n  1: ship\n"
FORMATS = {
    "dota": {
        "labelTxt/a.txt": (
            f"{' '.join(map(str, SHIP))} ship 0\n{' '.join(map(str, CAR))} petit café 0\n"
        )
    },
    "yolo-obb": {"labels/a.txt": YOLO, "data.yaml": YAML},
    "yolo, untidy": {
        "labels/a.TXT": "\ufeffclass corners\r\n\r\n"
        + YOLO.replace(" ", "\t").replace("\n", "\r\n"),
        "labels/classes.txt": "petit café\r\nship\r\n\r\n",
    },
    "yolo boxes": {
        "labels/a.txt": f"1 {shares(SHIP)}\n0,6.5e-1,.15,.1,.1",
        "d.YML": "names: [petit café, ship]",
    },
    "dior": {"Annotations/a.xml": voc(tags(**dict(zip(DIOR_TAGS, SHIP, strict=True))))},
    "rolabelimg": {
        "images/a.XML": "\ufeff" + voc(tags(cx=60, cy=40, w=10, h=50, angle=ANGLE + math.pi / 2))
    },
    "coco corners": {"annotations/all.json": coco(SHIP)},
    "coco outline": {"coco.json": "\ufeff" + coco([*SHIP[:2], 63, 36, *SHIP[2:], 41, 25])},
    "geojson": {"a.geojson": geojson()},
    "geojson, any name": {
        "labels/objects.json": geojson("EPSG:3857", crs=dict(properties=dict(name="EPSG:3857")))
    },
    "geojson, the raster's crs": {"a.geojson": geojson(UTM)},
}


def dataset(root, files):
    if "FeatureCollection" in "".join(map(str, files.values())):
        write_geotiff(root / "images/a.tif", np.zeros((*SIZE[::-1], 3), "uint8"))
        return write_files(root, files)
    return write_files(root, IMAGE | files)


def assert_the_two_objects(root):
    (scene,) = read_scenes(root)
    assert (scene.name, scene.image.stem, scene.labels.names) == ("a", "a", ["ship", "petit café"])
    for points, quad in zip(scene.labels.objects.points, (SHIP, CAR), strict=True):
        expected = np.reshape(quad, (4, 2))
        assert min(np.abs(np.roll(points, turn, 0) - expected).max() for turn in range(4)) < 0.01


@pytest.mark.parametrize("files", FORMATS.values(), ids=FORMATS)
def test_every_format_gives_the_same_record(tmp_path, files):
    assert_the_two_objects(dataset(tmp_path / "mes données", files))


@pytest.mark.parametrize(
    ("name", "crs"), [("a.gpkg", "EPSG:3035"), ("a.gpkg", "EPSG:4326"), ("b.shp", UTM)]
)
def test_gis_files_in_any_crs(tmp_path, name, crs):
    write_geotiff(tmp_path / "a.tif", np.zeros((*SIZE[::-1], 3), "uint8"))
    shapes = shapely.to_wkb([on_map(quad, crs) for quad in (SHIP, CAR)])
    names = np.array(["ship", "petit café"], object)
    pyogrio.raw.write(tmp_path / name, shapes, [names], ["label"], geometry_type="Polygon", crs=crs)
    assert_the_two_objects(tmp_path)


def test_hrsc(tmp_path):
    ship = tags(difficult=1, mbox_cx=60, mbox_cy=40, mbox_w=50, mbox_h=10, mbox_ang=ANGLE)
    files = {"Annotations/a.xml": tags(HRSC_Image=tags(HRSC_Objects=tags(HRSC_Object=ship)))}
    (scene,) = read_scenes(dataset(tmp_path, files))
    assert scene.labels.objects.quads[0] == pytest.approx(SHIP)
    assert (scene.labels.names, scene.labels.objects.difficult.tolist()) == (["ship"], [True])


@pytest.mark.parametrize("source", ["dota", "rolabelimg", "geojson"])
def test_round_trips(tmp_path, source):
    root = dataset(tmp_path / "0", FORMATS[source])
    for step, target in enumerate(
        ["yolo-obb", "coco", "dota", "coco", "yolo-obb", "dota"], start=1
    ):
        convert(root, target, root := tmp_path / str(step), Findings())
        assert_the_two_objects(root)
    with pytest.raises(InputError, match="not empty"):
        convert(tmp_path / "0", "coco", root, Findings())


@pytest.mark.parametrize("target", ["dota", "coco", "yolo-obb"])
def test_conversion_keeps_splits_backgrounds_and_flags_or_says_so(tmp_path, target):
    files = {f"{name}.png": SIZE for name in ("train/images/a", "train/images/b", "val/images/c")}
    labels = {"train/labelTxt/a.txt": "0 0 4 0 4 4 0 4 no 1", "val/labelTxt/c.txt": ""}
    convert(
        write_files(tmp_path / "in", files | labels),
        target,
        tmp_path / "out",
        findings := Findings(),
    )
    splits = read_dataset(tmp_path / "out", Findings()).splits
    names = {split: [scene.labels.names for scene in scenes] for split, scenes in splits.items()}
    assert names == {"train": [["no"], []], "val": [[]]}
    kept = splits["train"][0].labels.objects.difficult[0]
    assert kept == (target != "yolo-obb") != any("Difficult" in note for note in findings.notes)


ENTITIES = (
    '<!DOCTYPE a [<!ENTITY e "ship">]><annotation><object><name>&e;</name></object></annotation>'
)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"labels/a.txt": YOLO + "1 .1 .2 .3", "d.yaml": YAML}, r"a\.txt, line 3: it has 4 fields"),
        ({"labels/a.txt": "1 .1 .2 .3 nan", "d.yaml": YAML}, "line 1: 'nan' is not a coordinate"),
        ({"labels/a.txt": "2 .1 .2 .3 .1", "d.yaml": YAML}, "no class has the number 2"),
        ({"labels/a.txt": "1 10 20 30 10", "d.yaml": YAML}, "30 is not a share"),
        ({"labels/a.xml": voc(tags(cx=1, cy=1, w=1, h=1, angle=45))}, "object 1: .*radians"),
        ({"labels/a.xml": voc(tags(cx="NaN", cy=1, w=1, h=1, angle=0))}, "not a coordinate"),
        ({"labels/a.xml": "<annotation>\n<object>"}, "line 2"),
        ({"labels/a.xml": ENTITIES}, "entities, which are never expanded"),
        (
            {"c.json": coco(SHIP).replace("[120, 10, 20, 10]", "[1, 2, 3, 4, 5]")},
            "annotation 2: .*fifth",
        ),
        ({"c.json": coco(SHIP).replace("a.png", "b.png")}, "labels an image that is not"),
        ({"c.json": coco(SHIP), "d.json": coco(SHIP).replace("[120,", "[110,")}, "both label a"),
        ({"c.json": '{"annotations": ' + "[" * 10**5}, "nests too deeply"),
        ({"a.geojson": geojson("EPSG:3857")}, "none of its features lies on a"),
        ({"a.gpkg": "<OGRVRTDataSource/>"}, r"not a \.gpkg file"),
    ],
)
def test_a_wrong_file_is_explained(tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        read_scenes(dataset(tmp_path, files))


XVIEW = json.dumps(
    dict(features=[dict(properties=dict(image_id="a.tif", type_id=18, bounds_imcoords="1,2,3,4"))])
)
ROUNDS = int(os.environ.get("RS_PLUGINS_FUZZ_ROUNDS", 100))
PIECES = [
    b"",
    b"nan",
    b"-1",
    b"1e999",
    b"\0",
    b"\xff",
    b"\n",
    b",",
    b'"',
    b"null",
    b"[]",
    b"{}",
    b"<",
    b"&",
    b"9" * 400,
    b"true",
    b'""',
    b"*a",
    b"[[]]",
]


@pytest.mark.parametrize(
    "files", [*FORMATS.values(), {"x.geojson": XVIEW}], ids=[*FORMATS, "xview"]
)
def test_damaged_files_give_a_result_or_our_own_error(tmp_path, files):
    rng, root, refused = random.Random(0), dataset(tmp_path, files), 0
    for _ in range(ROUNDS):
        name = rng.choice(list(files))
        parts = re.split(rb'("[^"]*"|[\w.]+|\[[^][]*\])', files[name].encode())
        for _ in range(rng.randint(1, 2)):
            # Mostly a value, at the odd places, since broken punctuation gets no further than JSON.
            place = rng.randrange(1, len(parts), 2) - (rng.random() < 0.2)
            parts[place] = rng.choice(rng.choice([PIECES, parts[1::2]]))
        write_files(root, files | {name: b"".join(parts)})
        try:
            assert all(np.isfinite(scene.labels.objects.quads).all() for scene in read_scenes(root))
        except InputError:
            refused += 1
    assert 0 < refused < ROUNDS


@pytest.mark.realdata
def test_nwpu_in_coco_and_in_yolo(shared, tmp_path):
    assert (
        sum(len(each.labels.objects) for each in read_scenes(shared / "data/nwpu/coco.json"))
        == 3921
    )
    convert(shared / "data/nwpu", "yolo-obb", tmp_path, Findings())
    for old, new in zip(read_scenes(shared / "data/nwpu"), read_scenes(tmp_path), strict=True):
        assert (old.name, old.labels.names) == (new.name, new.labels.names)
        # A box that reaches well out of its image is cut, as Ultralytics needs.
        points, size = old.labels.objects.points, Image.open(old.image).size
        is_cut = (np.abs(points / size - 0.5) > 0.509).any(axis=(1, 2), keepdims=True)
        expected = np.where(is_cut, points.clip(0, size), points)
        assert np.abs(expected - new.labels.objects.points).max() < 1e-5


def test_a_yaml_file_may_give_absolute_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manifest = YAML.replace("train: images", f"train: {tmp_path}/set/images")
    assert_the_two_objects(dataset(Path("set"), {"labels/a.txt": YOLO, "data.yaml": manifest}))
