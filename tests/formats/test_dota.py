import numpy as np
import pytest

from rs_plugins.errors import InputError
from rs_plugins.formats.dota import read_labels, write_detections
from rs_plugins.formats.objects import Objects

CLEAN = "1 2 30 2 30 14.5 1 14.5 ship 0\n-5 0 9 0 9 9 -5 9 café-boat 1\n"
SAVED_AS = {
    "clean": CLEAN,
    "two headers": "imagesource:GoogleEarth\ngsd:0.5\n" + CLEAN,
    "three headers": "acquisition dates:2018-01-01\nimagesource:GF\ngsd:None\n" + CLEAN,
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "blank rows": "\n \n" + CLEAN.replace("\n", " \n\n"),
    "tabs": CLEAN.replace(" ", "\t"),
    "commas": CLEAN.replace(" ", ", "),
    "semicolons and empty rows": CLEAN.replace(" ", ";") + ";;;;;\n",
    "exponents": CLEAN.replace("30", "3e+1"),
    "no flag on one line": CLEAN.replace("ship 0", "ship"),
    "cut object": CLEAN.replace("boat 1", "boat 2").strip(),
}


def read(tmp_path, text):
    (tmp_path / "P1.txt").write_bytes(text.encode() if isinstance(text, str) else text)
    return read_labels(tmp_path / "P1.txt")


@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
def test_every_way_of_saving_gives_the_same_objects(tmp_path, text):
    labels = read(tmp_path, text)
    assert labels.classes == ("ship", "café-boat")
    assert labels.objects.quads.tolist() == [
        [1, 2, 30, 2, 30, 14.5, 1, 14.5],
        [-5, 0, 9, 0, 9, 9, -5, 9],
    ]
    assert labels.objects.labels.tolist() == [0, 1]
    assert labels.objects.difficult.tolist() == [False, True]


@pytest.mark.parametrize(
    ("header", "metres"), [("gsd:0.25", 0.25), ("GSD: 0,25", 0.25), ("gsd:null", None), ("", None)]
)
def test_a_file_may_hold_only_its_header(tmp_path, header, metres):
    labels = read(tmp_path, header)
    assert (labels.ground_resolution, labels.objects.quads.shape) == (metres, (0, 8))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1 2 3 4 ship 0", "6 fields"),
        ("1 2 3 4 5 6 7 ship 0", "'ship' is not a coordinate"),
        ("1 2 3 4 5 6 7 nan ship 0", "'nan' is not a coordinate"),
        ("1 2 3 4 5 6 7 1e300 ship 0", "not a coordinate"),
        ("1 2 3 4 5 6 7 8 9 ship 0", "where the class should"),
        ("0 .1 .1 .2 .1 .2 .2 .1 .2", "where the class should"),
        ("1 2 3 4 5 6 7 8 ship 0.93", "not a difficult flag"),
        ("1 2 3 4 5 6 7 8 ship yes", "no difficult flag"),
        ("gsd:0.5", "1 fields"),
        ("1,2,3,4,5,6,7,8,,0", "fields is empty"),
        ("1 2 3 4 5 6 7 8 ship\0 0", "control character"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    with pytest.raises(InputError, match=rf"P1\.txt, line 4: .*{cause}"):
        read(tmp_path, f"{CLEAN}\n{line}\n")


def test_another_encoding_is_named(tmp_path):
    with pytest.raises(InputError, match="line 2: this is not UTF-8"):
        read(tmp_path, CLEAN.encode("cp1252"))


def test_detections_are_written_by_class_and_stay_in_their_folder(tmp_path):
    found = {"a": Objects.of(np.arange(16), [0, 1], [0.5, 0.123456789]), "b": Objects.of()}
    write_detections(tmp_path, found, ["ship", "x/../../y", "unseen"])
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "Task1_ship.txt": "a 0.5 0.00 1.00 2.00 3.00 4.00 5.00 6.00 7.00\n",
        "Task1_x%2F..%2F..%2Fy.txt": (
            "a 0.123456789 8.00 9.00 10.00 11.00 12.00 13.00 14.00 15.00\n"
        ),
        "Task1_unseen.txt": "",
    }
