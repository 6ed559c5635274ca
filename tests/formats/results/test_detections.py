import random

import numpy as np
import pytest

from rs_plugins.errors import InputError
from rs_plugins.formats.results.detections import Detections, write_detections
from rs_plugins.formats.results.table import read_folder
from rs_plugins.geometry.objects import Objects
from tests.layouts import write_files

CLEAN = (
    "P1 0.5 0.0 1.0 2.0 3.0 4.0 5.0 6.0 7.25\nP2 0.123456789012 8.0 9.0 1.5 1.0 2.0 3.0 4.0 5.0\n"
)
SAVED_AS = {
    "clean": CLEAN,
    "BOM, CRLF and blank rows": "\ufeff\r\n" + CLEAN.replace("\n", " \r\n\r\n"),
    "tabs": CLEAN.replace(" ", "\t"),
    "commas and a header": "image,score,x1,y1,x2,y2,x3,y3,x4,y4\n" + CLEAN.replace(" ", ","),
    "commas and spaces": CLEAN.replace(" ", ", "),
    "semicolons": CLEAN.replace(" ", ";") + ";;;\n",
    "extensions": CLEAN.replace("P1", "P1.PNG").replace("0.5", "5e-1"),
}


def read(tmp_path, text):
    return read_folder(write_files(tmp_path, {"TASK1_ship.TXT": text}))[0]


@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
def test_every_way_of_saving_gives_the_clean_file(tmp_path, text):
    write_detections(tmp_path, read(tmp_path / "in", text))
    assert (tmp_path / "Task1_ship.txt").read_text() == CLEAN


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("P1 0.5 0 1 2 3 4 5 6", "9 fields"),
        ("P1 0.5 0 1 2 3 4 5 6 7 8", "11 fields"),
        ("P1 nan 0 1 2 3 4 5 6 7", "'nan' is not a finite number"),
        ("P1 0.5 0 1 2 3 4 5 6 x", "'x' is not a finite number"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    with pytest.raises(InputError, match=f"line 4: .*{cause}"):
        read(tmp_path, f"{CLEAN}\n{line}\n")


def test_users_names_come_back_and_stay_in_the_folder(tmp_path):
    classes = ["x/../../y", "100% café"]
    found = {name: Objects.of(np.arange(16), [0, 1], 0.5) for name in ("a, b", "port 2")}
    write_detections(tmp_path, Detections.of(found, classes))
    back = read_folder(tmp_path)[0]
    assert (sorted(back.classes), back.images) == (sorted(classes), list(found))
    assert all(path.is_file() for path in tmp_path.iterdir())


def test_damaged_files_give_a_result_or_our_own_error(tmp_path):
    rng, refused = random.Random(0), 0
    for _ in range(300):
        text = list(CLEAN)
        for _ in range(3):
            text[rng.randrange(len(text))] = rng.choice(
                ["", "\0", " \0 ", "\n", ",", '"', "e9", " ", "inf"]
            )
        try:
            assert np.isfinite(read(tmp_path, "".join(text)).objects.quads).all()
        except InputError:
            refused += 1
    assert 0 < refused < 300
