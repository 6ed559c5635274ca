"""Every shape that was drawn is read, or left out and counted."""

import base64
import io
import json
import unicodedata

import numpy as np
import pyogrio
import pyproj
import pytest
import shapely
from PIL import Image

from rs_plugins.datasets.reading import read_dataset
from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from rs_plugins.formats.labels import masks
from rs_plugins.scoring.folders import score_folder
from tests.layouts import UTM, on_map, write_files, write_geotiff

IMAGE, BOX = {"a.png": (200, 100)}, [20, 10, 50, 30]
MASK = np.zeros((100, 200), np.uint8)
MASK[10:30, 20:50] = 255


def read(root, files):
    """Each object's class and bounds, and what `check` would remark."""
    files = {
        name: json.dumps(it) if isinstance(it, list | dict) else it for name, it in files.items()
    }
    dataset = read_dataset(write_files(root, files), findings := Findings())
    objects = [
        (name, bounds)
        for scene in dataset.scenes
        for name, bounds in zip(
            scene.labels.names, scene.labels.objects.bounds.round(1).tolist(), strict=True
        )
    ]
    return objects, " ".join(findings.notes), dataset


def png(mask):
    Image.fromarray(mask).save(content := io.BytesIO(), "PNG")
    return base64.b64encode(content.getvalue()).decode()


def coco(name="a.png", **annotation):
    annotation = dict(image_id=1, category_id=1, bbox=[20, 10, 30, 20]) | annotation
    return dict(
        images=[dict(id=1, file_name=name)],
        categories=[dict(id=1, name="boat")],
        annotations=[annotation],
    )


def studio(*values, upload="a.png"):
    sized = dict(original_width=200, original_height=100)
    results = [dict(id=region, value=value, **sized) for region, value in values]
    return [
        dict(
            data=dict(image=f"/data/upload/3/1a2b3c4d-{upload}"), annotations=[dict(result=results)]
        )
    ]


RECTANGLE = dict(x=10, y=10, width=15, height=20)
CORNERS = [dict(x=x, y=y) for x, y in [(10, 10), (25, 10), (25, 30), (10, 30)]]
HALVES = [[[20, 10], [30, 10], [30, 30], [20, 30]], [[40, 10], [50, 10], [50, 30], [40, 30]]]
CVAT_MASK = '<mask label="boat" rle="0, 600" left="20" top="10" width="30" height="20"/>'
ONE_BOAT = {
    "a CVAT mask": {"x.xml": f'<annotations><image name="a.png">{CVAT_MASK}</image></annotations>'},
    "a CVAT mask in COCO": {
        "x.json": coco(
            segmentation=dict(size=[100, 200], counts=[2010, *[20, 80] * 29, 20, 15070]),
            bbox=[0, 0, 1, 1],
            iscrowd=1,
            attributes=dict(occluded=False),
        )
    },
    "choices": {"x.json": studio((1, RECTANGLE), (1, dict(choices=["boat"])))},
    "a taxonomy": {"x.json": studio((1, dict(RECTANGLE, taxonomy=[["vessel", "boat"]])))},
    "a vector": {"x.json": studio((1, dict(vertices=CORNERS, closed=True, vectorlabels=["boat"])))},
    "a bitmask": {
        "x.json": studio((1, dict(imageDataURL=f"data:,{png(MASK)}", bitmasklabels=["boat"])))
    },
    "a LabelMe group": {
        "a.json": dict(shapes=[dict(label="boat", group_id=0, points=it) for it in HALVES])
    },
    "a LabelMe mask": {
        "a.json": dict(
            shapes=[
                dict(
                    label="boat",
                    shape_type="mask",
                    points=[[5, 0], [199, 99]],
                    mask=png(MASK[:, 5:]),
                )
            ]
        )
    },
    "Apple's keys": {
        "x.json": [
            dict(
                imagefilename="a.png",
                annotation=[dict(label="boat", coordinates=dict(x=35, y=20, width=30, height=20))],
            )
        ]
    },
    "beside predictions in runs": {
        "a.txt": "0 0.175 0.2 0.15 0.2",
        "classes.txt": "boat",
        "runs/detect/predict/labels/a.txt": "0 0.5 0.5 0.1 0.1",
        "runs/detect/predict/a.jpg": (200, 100),
    },
}


@pytest.mark.parametrize("files", ONE_BOAT.values(), ids=ONE_BOAT)
def test_one_boat(tmp_path, files):
    objects, _, dataset = read(tmp_path, IMAGE | files)
    assert objects == [("boat", BOX)] and not dataset.scenes[0].labels.objects.difficult.any()


def test_cocos_packed_runs():
    """As pycocotools encodes these."""
    assert masks.coco_runs("jn1d0`20000") == [2010, 20, 80, 20, 80, 20, 80]
    assert masks.coco_runs("5:3H") == [5, 10, 3, 2]


def test_what_is_no_object_is_counted(tmp_path):
    line, other = dict(vertices=CORNERS, closed=False), dict(ranges=[1], timelinelabels=["boat"])
    objects, notes, _ = read(tmp_path, IMAGE | {"x.json": studio((1, line), (2, other))})
    assert not objects and "Lines" in notes and "unknown here, left out: 1" in notes


@pytest.mark.parametrize(
    ("file", "upload"), [("1a2b3c4d-a.png", "a.png"), ("my quay (1).png", "my_quay_1.png")]
)
def test_label_studios_names(tmp_path, file, upload):
    export = studio((1, dict(RECTANGLE, rectanglelabels=["boat"])), upload=upload)
    assert read(tmp_path, {file: (200, 100), "x.json": export})[0] == [("boat", BOX)]


def test_names_in_a_macs_form(tmp_path):
    files = {unicodedata.normalize("NFD", "항구é.png"): (200, 100), "x.json": coco("항구é.png")}
    assert read(tmp_path, files)[2].scenes[0].name == "항구é"


def test_cvats_subsets_are_splits(tmp_path):
    sizes = dict(Train=(200, 100), Validation=(99, 99))
    images = "".join(f'<image name="1.png" subset="{it}">{CVAT_MASK}</image>' for it in sizes)
    files = {f"images/{name}/1.png": size for name, size in sizes.items()}
    splits = read(tmp_path, files | {"x.xml": f"<annotations>{images}</annotations>"})[2].splits
    assert {name: it.image.parent.name for name, (it,) in splits.items()} == dict(
        train="Train", val="Validation"
    )


@pytest.mark.parametrize("name", ["a.xml", "a.csv"])
def test_an_empty_file_is_not_an_empty_image(tmp_path, name):
    with pytest.raises(InputError, match=f"{name} is empty"):
        read(tmp_path, IMAGE | {name: "\n"})


@pytest.mark.parametrize("file", ["a.csv", "trees.csv"])
@pytest.mark.parametrize(("header", "crs"), [("X,Y", 4326), ("X,Y", UTM), ("lon,lat", 4326)])
def test_points_in_degrees_or_map_units(tmp_path, file, header, crs):
    write_geotiff(tmp_path / "a.tif", MASK[..., None])
    x, y = pyproj.Transformer.from_crs(UTM, crs, always_xy=True).transform(
        *on_map([(20, 10), (150, 80)]).T
    )
    objects = read(tmp_path, {file: f"{header}\n{x[0]},{y[0]}\n{x[1]},{y[1]}"})[0]
    assert [bounds[:2] for _, bounds in objects] == [[20, 10], [150, 80]]


def test_degrees_on_a_plain_image_are_refused(tmp_path):
    with pytest.raises(InputError, match="Degrees or map units need a georeferenced image"):
        read(tmp_path, IMAGE | {"a.csv": "x,y\n15.0001,45.1\n15.0002,45.1"})


def shapefile(folder, shape, name="boat", encoding="UTF-8"):
    write_geotiff(folder / "a.tif", MASK[..., None])
    shapes, about = (
        [shapely.transform(shape, on_map).wkb],
        dict(geometry_type=shape.geom_type, crs=UTM),
    )
    pyogrio.raw.write(
        folder / "a.shp",
        np.array(shapes, object),
        [np.array([name], object)],
        ["class"],
        encoding=encoding,
        **about,
    )
    (folder / "a.cpg").unlink()


@pytest.mark.parametrize(("left", "count"), [(53, 1), (120, 2)])
def test_the_parts_of_a_multipolygon(tmp_path, left, count):
    shapefile(tmp_path, shapely.box(*BOX) | shapely.box(left, 10, left + 30, 30))
    objects, notes, _ = read(tmp_path, {})
    assert len(objects) == count and "parts" in notes


def test_a_shapefile_with_no_code_page(tmp_path):
    shapefile(tmp_path / "utf", shapely.box(*BOX), "épicéa")
    assert read(tmp_path / "utf", {})[0] == [("épicéa", BOX)]
    shapefile(tmp_path / "gbk", shapely.box(*BOX), "货船", "GBK")
    with pytest.raises(InputError, match=r"a\.shp names no encoding.*a\.cpg"):
        read(tmp_path / "gbk", {})


def test_scores_with_decimal_commas(tmp_path):
    rows = "image;class;score;xmin;ymin;xmax;ymax\na;boat;0,05;90;50;99;60\na;boat;{};20;10;50;30"
    write_files(tmp_path / "data", IMAGE | {"a.txt": "20 10 50 10 50 30 20 30 boat"})
    found = write_files(tmp_path / "found", {"detections.csv": rows.format("0,9")})
    assert score_folder(found, tmp_path / "data").mean_ap == pytest.approx(1)
    write_files(found, {"detections.csv": rows.format("high")})
    with pytest.raises(InputError, match="line 3: the score 'high' is not a number"):
        score_folder(found, tmp_path / "data")


def test_a_run_of_any_name_gives_no_labels(tmp_path):
    files = {"a.txt": "20 10 50 10 50 30 20 30 boat 0", "runs/mine/labels/a.txt": "0 .5 .5 .1 .1"}
    assert read(tmp_path, IMAGE | files)[0] == [("boat", BOX)]


def test_a_labelled_area_may_be_a_mask(tmp_path):
    mask = '<mask label="labelled area" rle="0, 10000" left="0" top="0" width="100"/>'
    files = {"a.xml": f'<annotations><image name="a.png">{mask}</image></annotations>'}
    assert (
        read(tmp_path, IMAGE | files)[2].scenes[0].labels.area.equals(shapely.box(0, 0, 100, 100))
    )


def test_outlines_of_one_group_that_lie_far_apart_are_two_objects(tmp_path):
    shapes = [
        dict(label="car", group_id=1, points=[[x, 10], [x + 10, 10], [x + 10, 15], [x, 15]])
        for x in (10, 130)
    ]
    found = read(tmp_path, IMAGE | {"a.json": dict(shapes=shapes)})[0]
    assert found == [("car", [10, 10, 20, 15]), ("car", [130, 10, 140, 15])]


def test_cars_side_by_side_in_one_feature_are_three(tmp_path):
    write_geotiff(tmp_path / "a.tif", np.zeros((100, 200, 3), np.uint8))
    cars = shapely.MultiPolygon([shapely.box(x, 10, x + 18, 55) for x in (10, 35, 60)])
    feature = dict(geometry=shapely.transform(cars, on_map).__geo_interface__, properties={})
    assert len(read(tmp_path, {"a.geojson": dict(features=[feature])})[0]) == 3


def test_a_table_is_in_pixels_or_degrees_as_a_whole(tmp_path):
    images = IMAGE | {"b.png": (200, 100)}
    pixels = {"all.csv": "image,x,y\na.png,20,30\nb.png,215,30\n"}
    assert len(read(tmp_path / "pixels", images | pixels)[0]) == 2
    degrees = {"all.csv": "image,x,y\na.png,12.001,48.001\nb.png,12.002,48.003\n"}
    with pytest.raises(InputError, match="all on one spot"):
        read(tmp_path / "degrees", images | degrees)


def test_a_table_in_map_units_keeps_its_labelled_area(tmp_path):
    write_geotiff(tmp_path / "a.tif", np.zeros((100, 200, 3), np.uint8))
    corners = on_map(np.array([[20, 30], [50, 10], [0, 50], [100, 0]])).reshape(2, 4).tolist()
    rows = (
        ",".join(map(str, [it, *box]))
        for it, box in zip(("boat", "labelled area"), corners, strict=True)
    )
    found, _, dataset = read(tmp_path, {"a.csv": "\n".join(["class,xmin,ymin,xmax,ymax", *rows])})
    assert found == [("boat", BOX)] and dataset.scenes[0].labels.area.area == pytest.approx(5000)


def test_score_refuses_points(tmp_path):
    write_files(tmp_path, {"data/a.png": (200, 100), "data/a.csv": "x,y\n20,30\n"})
    write_files(tmp_path, {"found/all.csv": "image,x,y,score\na,20,30,0.9\n"})
    with pytest.raises(InputError, match="holds points"):
        score_folder(tmp_path / "found", tmp_path / "data")
