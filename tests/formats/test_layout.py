import pytest

from rs_plugins.errors import InputError
from rs_plugins.formats.layout import classes_of, read_split
from rs_plugins.formats.outputs import staged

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
    scenes = read_split(write(tmp_path, {"Images/part1/a.JPG": "", "Images/b.png": "", **labels}))
    assert {scene.name: scene.objects(classes_of(scenes)).labels.tolist() for scene in scenes} == {
        "a": [1, 0],
        "b": [],
    }
    with pytest.raises(InputError, match=r"a\.TXT: the class 'car'"):
        scenes[1].objects(["ship"])


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (["images/a.png"], "no labelTxt/ folder"),
        (["images/a.png", "labelTxt/a.xml"], "no label files"),
        (
            ["images/a.png", "labelTxt/a.txt", "labelTxt/b.txt"],
            r"b\.txt labels an image that is not",
        ),
        (["images/a.png", "labelTxt-v1.0/a.txt", "labelTxt-v1.5/a.txt"], "holds both"),
    ],
)
def test_a_wrong_layout_is_explained(tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        read_split(write(tmp_path, dict.fromkeys(files, "")))


def test_a_failed_write_leaves_what_was_there(tmp_path):
    write(tmp_path, {"a.txt": "old"})
    with pytest.raises(KeyboardInterrupt), staged(tmp_path) as scratch:
        write(scratch, {"a.txt": "new", "b.txt": "new"})
        raise KeyboardInterrupt
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a.txt": "old"}
