"""One turned ship and one upright car, from labelling tools and other benchmarks."""

import json
import math

import numpy as np
import pytest
from PIL import Image

from rs_plugins.datasets.reading import read_scenes
from rs_plugins.errors import InputError
from tests.formats.labels.test_formats import ANGLE, CAR, IMAGE, SHIP, SIZE, tags
from tests.layouts import write_files

DEGREES = math.degrees(ANGLE)


def pairs(quad):
    return np.reshape(quad, (4, 2)).tolist()


def labelme(size=SIZE, ship=SHIP):
    shapes = [
        dict(label="ship", points=pairs(ship), shape_type="rotation"),
        dict(label="car", points=[[140, 10], [120, 20]], shape_type="rectangle"),
    ]
    about = dict(imagePath="a.png", imageWidth=size[0], imageHeight=size[1])
    return json.dumps(dict(shapes=shapes, **about), indent=1)


def studio_box(name, x, y, width, height, rotation=0):
    value = dict(x=x / 2, y=y, width=width / 2, height=height, rotation=rotation)
    return dict(original_width=200, original_height=100, value=dict(value, rectanglelabels=[name]))


def fair1m(name, quad):
    points = "".join(tags(point=f"{x},{y}") for x, y in [*pairs(quad), quad[:2]])
    return tags(object=tags(possibleresult=tags(name=name), points=points))


def drone_vehicle():
    corners = dict(zip((f"{axis}{n}" for n in "1234" for axis in "xy"), SHIP, strict=True))
    car = tags(name="car", bndbox=tags(xmin=120, ymin=10, xmax=140, ymax=20))
    return tags(
        annotation=tags(object=tags(name="ship", polygon=tags(**corners))) + tags(object=car)
    )


def cvat_coco():
    ship = dict(bbox=[35, 35, 50, 10], attributes=dict(rotation=DEGREES), category_id=1)
    boxes = [dict(each, image_id=1) for each in (ship, dict(bbox=[120, 10, 20, 10], category_id=2))]
    classes = [dict(id=1, name="ship"), dict(id=2, name="car")]
    return json.dumps(
        dict(images=[dict(id=1, file_name="a.png")], categories=classes, annotations=boxes)
    )


STUDIO = [studio_box("ship", 43, 21, 50, 10, DEGREES), studio_box("car", 120, 10, 20, 10)]
TOOLS = {
    "LabelMe": {"images/a.json": labelme()},
    "CVAT": {
        "annotations.xml": '<annotations>\n<image name="a.png" width="200" height="100">\n'
        f'<box label="ship" xtl="35" ytl="35" xbr="85" ybr="45" rotation="{DEGREES}"/>\n'
        '<polygon label="car" points="120,10;140,10;140,20;120,20"/>\n</image></annotations>'
    },
    "CVAT's COCO": {"annotations/instances_default.json": cvat_coco()},
    "Label Studio": {
        "export.json": json.dumps(
            [
                dict(
                    data=dict(image="/data/upload/3/0a1b2c3d-a.png"),
                    annotations=[dict(result=STUDIO)],
                )
            ]
        )
    },
    "FAIR1M": {
        "labelXml/a.xml": tags(annotation=tags(objects=fair1m("ship", SHIP) + fair1m("car", CAR)))
    },
    "DroneVehicle": {"label/a.xml": drone_vehicle()},
    "SODA-A": {
        "Annotations/a.json": json.dumps(
            dict(
                images=dict(file_name="a.png"),
                categories=[dict(id=0, name="car")],
                annotations=[dict(poly=SHIP, category_id=4), dict(poly=CAR, category_id=0)],
            )
        )
    },
}
SAVINGS = {
    "clean": lambda name, text: (name, text),
    "Windows": lambda name, text: (name, "\ufeff" + text.replace("\n", "\r\n") + "\r\n\r\n"),
    "capitals": lambda name, text: (name[:-4] + name[-4:].upper(), text),
}


def corners_of(scene):
    return [sorted(each) for each in scene.labels.objects.points.round(3).tolist()]


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("tool", TOOLS)
def test_boxes_land_on_their_objects(tmp_path, tool, saving):
    files = dict(SAVINGS[saving](*each) for each in TOOLS[tool].items())
    (scene,) = read_scenes(write_files(tmp_path, IMAGE | files))
    assert list(scene.labels.names) == ["ship", "car"]
    assert corners_of(scene) == [sorted(pairs(SHIP)), sorted(pairs(CAR))]


@pytest.mark.parametrize(
    "table",
    [
        "image_path,xmin,ymin,xmax,ymax,label\na.png,120,10,140,20,car\n",
        "\ufeffLabel;XMIN;YMIN;XMAX;YMAX;Image_Path\r\n\r\ncar;120,0;10;140;20;a.png\r\n;;;;;\r\n",
    ],
)
def test_a_table_of_boxes_is_not_points(tmp_path, table):
    (scene,) = read_scenes(write_files(tmp_path, IMAGE | {"boxes.csv": table}))
    assert corners_of(scene) == [sorted(pairs(CAR))]


def test_a_pose_is_read_as_its_box(tmp_path):
    files = {
        "data.yaml": "train: images\nnames: [car]\nkpt_shape: [2, 2]",
        "labels/a.txt": "0 0.65 0.15 0.1 0.1 0.61 0.11 0.69 0.19",
    }
    (scene,) = read_scenes(write_files(tmp_path, IMAGE | files))
    assert corners_of(scene) == [sorted(pairs(CAR))]


def test_labels_drawn_on_an_upright_photograph_are_turned_to_its_stored_pixels(tmp_path):
    shown = np.zeros((100, 200, 3), np.uint8)
    shown[10:20, 120:140] = 255
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(shown)).save(tmp_path / "a.jpg", exif=exif)
    (scene,) = read_scenes(write_files(tmp_path, {"a.json": labelme()}))
    rows, columns = np.nonzero(np.rot90(shown)[..., 0])
    lit = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert scene.labels.objects.bounds[1].tolist() == lit


def test_a_declared_size_is_compared_with_the_real_one(tmp_path):
    (scene,) = read_scenes(write_files(tmp_path, {"a.png": (400, 200), "a.json": labelme()}))
    assert scene.labels.objects.bounds[1].tolist() == [240, 20, 280, 40]
    with pytest.raises(InputError, match="200 x 100"):
        read_scenes(write_files(tmp_path, {"a.png": (400, 400)}))


def test_an_unknown_file_is_named_beside_the_formats(tmp_path):
    with pytest.raises(InputError, match=r"marks\.json is in no label format.*Label Studio"):
        read_scenes(write_files(tmp_path, IMAGE | {"marks.json": '{"marks": [1]}'}))
