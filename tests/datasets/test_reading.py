import pytest

from rs_plugins.datasets.reading import read_dataset, read_scenes
from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from rs_plugins.formats.labels.record import classes_of

LINE = "0 0 4 0 4 4 0 4 {} 0\n"


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def test_images_pair_with_labels_of_any_case_and_depth(tmp_path):
    labels = {
        "labelTxt/a.TXT": LINE.format("ship") + LINE.format("car"),
        "labelTxt/classes.txt": "ship",
    }
    scenes = read_scenes(
        write(tmp_path, {"Images/part1/a.JPG": "", "Images/part1/b.png": "", **labels})
    )
    assert {scene.name: scene.objects(classes_of(scenes)).labels.tolist() for scene in scenes} == {
        "a": [1, 0],
        "b": [],
    }
    with pytest.raises(InputError, match=r"a\.TXT: the class 'car'"):
        scenes[0].objects(["ship"])


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (["images/a.png"], "no label files"),
        (
            ["images/a.png", "labelTxt/a.txt", "labelTxt/b.txt"],
            r"b\.txt labels an image that is not",
        ),
    ],
)
def test_a_wrong_layout_is_explained(tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        read_scenes(write(tmp_path, dict.fromkeys(files, "")))


def splits_of(root):
    return {
        split: [scene.name for scene in scenes]
        for split, scenes in read_dataset(root, Findings()).splits.items()
    }


def pairs(images, labels, names):
    return {f"{images}/{name}.png": "" for name in names} | {
        f"{labels}/{name}.txt": LINE.format("ship") for name in names
    }


@pytest.mark.parametrize(
    "files",
    [
        pairs("Train/images", "Train/labelTxt", "ab") | pairs("valid/images", "valid/labels", "c"),
        pairs("images/train", "labels/train", "ab") | pairs("images/val", "labels/val", "c"),
        pairs("images/train", "labels", "ab") | pairs("images/val", "labels", "c"),
        pairs("train", "train", "ab")
        | pairs("val", "val", "c")
        | {"test/d.png": "", "plot.png": ""},
        pairs("JPEGImages", "Annotations", "abc")
        | {
            "ImageSets/Main/train.txt": "a\r\nb\r\n",
            "ImageSets/Main/val.txt": "c",
            "Masks/a.png": "",
        },
    ],
)
def test_the_usual_layouts(tmp_path, files):
    strays = {".DS_Store": "", "README.txt": "1 2", "train/classes.txt": "ship"}
    assert splits_of(write(tmp_path, files | strays)) == {"train": ["a", "b"], "val": ["c"]}


def test_val_may_be_a_link_to_train(tmp_path):
    write(tmp_path, pairs("train/images", "train/labelTxt", "a"))
    (tmp_path / "val").symlink_to("train")
    assert splits_of(tmp_path) == {"train": ["a"], "val": ["a"]}


def test_names_that_differ_by_case_are_one_class(tmp_path):
    write(tmp_path, pairs("images", "labelTxt", "abc") | {"labelTxt/b.txt": LINE.format("SHIP")})
    scenes = read_scenes(tmp_path)
    assert (classes_of(scenes), scenes[1].objects(["car", "ship"]).labels.tolist()) == (
        ["ship"],
        [1],
    )


def test_any_corner_order_gives_the_same_outline(tmp_path, caplog):
    orders = "0 0 4 0 4 2 0 2 a\n0 0 0 2 4 2 4 0 a\n0 0 4 2 4 0 0 2 a\n"
    (scene,) = read_scenes(write(tmp_path, {"images/a.png": "", "labelTxt/a.txt": orders}))
    assert scene.labels.objects.quads.tolist() == [[0, 0, 4, 0, 4, 2, 0, 2]] * 3
    assert "corners crossed, now put in order: 1 (" in caplog.text
