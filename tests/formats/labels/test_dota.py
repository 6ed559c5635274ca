import pytest

from rs_plugins.errors import InputError
from rs_plugins.files.text import read_text
from rs_plugins.formats.labels.dota import parse_labels, tile_of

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
    "column names": "x1,y1,x2,y2,x3,y3,x4,y4,class,difficult\n" + CLEAN.replace(" ", ","),
    "cut object": CLEAN.replace("boat 1", "boat 2").strip(),
}


def read(tmp_path, text):
    (tmp_path / "P1.txt").write_bytes(text.encode() if isinstance(text, str) else text)
    return parse_labels(read_text(tmp_path / "P1.txt"), tmp_path / "P1.txt")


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


@pytest.mark.parametrize(
    ("name", "tile"),
    [
        ("P1__0.5__824___1648", ("P1", 824, 1648, 0.5)),
        ("P1__1__0___24", ("P1", 0, 24, 1)),
        ("P1__1024__824___0", ("P1", 824, 0, 1)),
        ("my__port__2__682__10___20", ("my__port__2", 10, 20, 1)),
        ("my__port", ("my__port", 0, 0, 1)),
    ],
)
def test_both_splitters_names(name, tile):
    assert tile_of(name) == tile
