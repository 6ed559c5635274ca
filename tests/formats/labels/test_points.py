import numpy as np
import pytest
from scipy.io import savemat

from rs_plugins.datasets.reading import read_dataset, read_scenes
from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from tests.layouts import write_files

POINTS = [[1.5, 2], [30, 4]]
IMAGES = {"images/a.png": (40, 9), "images/b.png": (9, 9)}
TABLES = {
    "bare": {"labels/a.csv": "1.5,2,car\n30,4,bus"},
    "other order": {"images/a.CSV": "\ufeffLabel\tY\tX\r\ncar\t2\t1.5\r\n\r\nbus\t4\t3e1\r\n"},
    "separators in a note": {"labels/a.csv": "x,y,class,note\n1.5,2,car,a;b\n30,4,bus,a\tb"},
    "decimal commas": {"labels/a.csv": "Counted in May;;\nx;y;class\n1,5;2;car\n30;4;bus\n;;"},
    "one table": {
        "points.csv": 'filename,x,y,class\n"a.png", 1.5, 2, car\n"a.png",30,4,bus',
        "other.csv": "p,q",
    },
}


@pytest.mark.parametrize("files", TABLES.values(), ids=TABLES)
def test_every_table_gives_the_same_points(tmp_path, files):
    first, second = read_scenes(write_files(tmp_path, IMAGES | files))
    assert (first.labels.objects.centres.tolist(), first.labels.names) == (POINTS, ["car", "bus"])
    assert not len(second.labels.objects)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"labels/a.csv": "1,2\n3"}, "line 2: it has 1 fields"),
        ({"labels/a.csv": "x,y\n1,nan"}, "line 2: 'nan' is not"),
        ({"labels/a.csv": "x,y\n1,5,2,5"}, "line 2: it has 4 fields"),
        ({"labels/a.csv": 'x,y\n"1,030",2'}, "thousands or decimals"),
        ({"labels/a.csv": "1,2,3,4"}, "needs a header"),
        ({"p.csv": "image,x,y\nc,1,2"}, "labels an image that is not"),
        ({"labels/a.mat": "text"}, "MATLAB 5 to 7"),
    ],
)
def test_a_wrong_file_is_explained(tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        read_scenes(write_files(tmp_path, IMAGES | files))


def cell(value):
    wrapped = np.empty((1, 1), object)
    wrapped[0, 0] = value
    return wrapped


def test_rsoc_and_shanghaitech_as_published(tmp_path):
    contents = dict(
        train_data=dict(center=cell(np.array(POINTS))),
        test_data=dict(image_info=cell(dict(location=np.array(POINTS), number=2))),
    )
    for folder, content in contents.items():
        write_files(tmp_path / folder, {"images/IMG_1.jpg": (40, 9), "ground_truth/.keep": ""})
        savemat(tmp_path / folder / "ground_truth/GT_IMG_1.mat", content)
    splits = read_dataset(tmp_path, Findings()).splits
    assert {
        split: scene.labels.objects.centres.tolist() for split, (scene,) in splits.items()
    } == dict(train=POINTS, val=POINTS)
