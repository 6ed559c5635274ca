"""merge, score, submit and check: the commands that need no model."""

import json
import sys
import zipfile

import numpy as np
import pytest

from rs_plugins.formats.labels.dota import CLASSES
from rs_plugins.formats.results.table import read_folder
from rs_plugins.imagery.scene import read_image
from tests.commands import call, run_command
from tests.layouts import write_files


def square(x, y=0, side=10):
    x, y = float(x), float(y)
    return f"{x} {y} {x + side} {y} {x + side} {y + side} {x} {y + side}"


def printed(capsys, *words):
    capsys.readouterr()
    assert call(*words, "--json") == 0
    return json.loads(capsys.readouterr().out)


def test_merge_reads_both_splitters_names(tmp_path):
    rows = [
        f"a__b__1024__100___0 0.9 {square(0)}",
        f"a__b__0.5__40___0 0.8 {square(10, side=5)}",
        f"a__b 0.7 {square(101)}",
        f"a__b__2__400___20 0.6 {square(0, side=20)}",
        f"c__1__100___0 0.5 {square(0)}",
    ]
    write_files(tmp_path, {"in/Task1_ship.txt": "\n".join(rows), "in/Task1_car.txt": rows[2]})
    assert call("merge", tmp_path / "in", "--out", tmp_path / "out") == 0
    assert (tmp_path / "out/Task1_ship.txt").read_text().splitlines() == [
        f"a__b 0.9 {square(100)}",
        f"a__b 0.6 {square(200, 10)}",
        f"c 0.5 {square(100)}",
    ]
    assert (tmp_path / "out/Task1_car.txt").read_text() == rows[2] + "\n"
    assert call("merge", tmp_path / "in", "--out", tmp_path / "out") == 1


@pytest.mark.parametrize(
    ("name", "lines", "fused"),
    [
        (
            "Task1_ship.txt",
            [f"a 0.75 {square(0)}", f"a 0.25 {square(2)}"],
            "a 0.5 0.5 0.0 10.5 0.0 10.5 10.0 0.5 10.0",
        ),
        ("Task2_ship.txt", ["a 0.75 0 0 10 10", "a 0.25 2 0 12 10"], "a 0.5 0.5 0.0 10.5 10.0"),
        ("a.tif.txt", ["0 0 10 10 18 0.75 ", "2 0 12 10 18 0.25 "], "0.5 0 10.5 10 18 0.5"),
    ],
)
def test_merge_votes_in_the_format_that_it_is_given(tmp_path, name, lines, fused):
    write_files(tmp_path, {f"{model}/{name}": line for model, line in enumerate(lines)})
    assert call("merge", tmp_path / "0", tmp_path / "1", "--vote", "--out", tmp_path / "out") == 0
    assert (tmp_path / "out" / name).read_text() == fused + "\n"


def test_merge_loses_neither_task(tmp_path):
    files = {"Task1_ship.txt": f"a 0.5 {square(0)}\n", "Task2_ship.txt": "a 0.25 0.0 0.0 9.0 9.0\n"}
    assert call("merge", write_files(tmp_path / "in", files), "--out", tmp_path / "out") == 0
    assert {path.name: path.read_text() for path in tmp_path.glob("out/*")} == files


@pytest.mark.realdata
def test_merge_keeps_what_the_devkit_keeps(shared, tmp_path):
    assert call("merge", shared / "data/dota_detections/tiles", "--out", tmp_path) == 0
    assert np.bincount(read_folder(tmp_path)[0].objects.labels).tolist() == [
        3298,
        6468,
        15521,
        4727,
        21002,
    ]


@pytest.fixture
def job(tmp_path):
    return write_files(
        tmp_path,
        {
            "labels/a.txt": f"{square(0)} ship 0\n{square(50)} plane 0",
            "labels/b.txt": f"{square(0)} ship 0",
            "found/Task1_Ship.txt": f"a.png 0.123456789012345 {square(1)}",
            "found/Task1_harbor.txt": f"a 0.5 {square(0)}",
        },
    )


def test_score_counts_what_was_never_detected_and_names_what_was_never_labelled(job, capsys):
    report = printed(capsys, "score", job / "found", job / "labels", "--plot", job / "pr.png")
    assert report == dict(mAP=3 / 11, AP=dict(plane=0, ship=6 / 11), unlabelled=dict(harbor=1))
    assert read_image(job / "pr.png").std() > 10
    # 9 of 11 pixels as Task 1 counts, and 10 of 12 as Task 2 does.
    strict = ["score", job / "found", job / "labels", "--iou", 0.825]
    assert [printed(capsys, *strict, "--task", task)["mAP"] for task in (1, 2)] == [0, 3 / 11]


@pytest.mark.parametrize(
    ("name", "remedy"), [("c", "needs an empty file"), ("a__1__0___0", "merge")]
)
def test_score_refuses_an_unknown_scene(job, capsys, name, remedy):
    write_files(job, {"found/Task1_plane.txt": f"{name} 0.5 {square(0)}"})
    assert call("score", job / "found", job / "labels") == 1
    assert remedy in capsys.readouterr().err


@pytest.mark.parametrize(("task", "corners"), [(1, square(1)), (2, "1.0 0.0 11.0 10.0")])
def test_submit_writes_what_the_server_wants(job, capsys, task, corners):
    command = [
        "submit",
        job / "found",
        "--out",
        job / "a.zip",
        "--task",
        task,
        "--protocol",
        "dota-v1.5",
    ]
    assert call(*command) == 0
    assert "zero-score row each: plane, " in capsys.readouterr().out
    with zipfile.ZipFile(job / "a.zip") as archive:
        assert archive.namelist() == [f"Task{task}_{name}.txt" for name in CLASSES["dota-v1.5"]]
        assert archive.read(f"Task{task}_ship.txt").decode() == f"a 0.123456789012345 {corners}\n"
        assert archive.read(f"Task{task}_plane.txt").startswith(b"a 0.0 ")
    report = printed(capsys, "check", job / "a.zip")
    assert report == dict(images=1, objects=dict.fromkeys(CLASSES["dota-v1.5"], 1), problems=[])
    assert call(*command) == 1


@pytest.mark.parametrize(
    ("files", "remedy"),
    [
        ({"Task1_helipad.txt": "a"}, "--protocol dota-v2.0"),
        ({"Task1_plane.txt": "a__1__0___0"}, "merge"),
    ],
)
def test_submit_refuses_what_the_server_would(job, capsys, files, remedy):
    write_files(job / "found", {name: f"{image} 0.5 {square(0)}" for name, image in files.items()})
    assert call("submit", job / "found", "--out", job / "a.zip") == 1
    assert remedy in capsys.readouterr().err
    assert not (job / "a.zip").exists()


ROW = f"P1 0.5 {square(0)}\r\n"


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("results/Task1_ship.txt", ROW, "at its root"),
        ("Task1_boat.txt", ROW, "ship are missing"),
        ("Task1_ship.txt", "\n", "is empty"),
        ("Task1_ship.txt", ROW.replace("P1", "P1__1024__0___0"), "rs-plugins merge"),
        ("Task1_ship.txt", ROW.replace("P1", "P1.png"), "has an extension"),
        ("Task1_ship.txt", ROW + ROW.replace("0.5", "inf"), "line 2: 'inf' is not a finite"),
        ("Task1_ship.txt", ROW + "P1 0.5 0 0 9 9", "line 2: it has 6 columns"),
        ("Task1_ship.txt", "\ufeff" + ROW, "byte-order mark"),
        ("Task2_ship.txt", "P1 0.5 0 0 9 9", "mixes Task1 and Task2"),
    ],
)
def test_check_fails_a_zip_with_the_remedy(tmp_path, capsys, name, text, problem):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for each in set(CLASSES["dota-v1.0"]) - {"ship"}:
            archive.writestr(f"Task1_{each}.txt", ROW)
        archive.writestr(name, text)
    assert call("check", tmp_path / "a.zip") == 1
    assert problem in capsys.readouterr().err


@pytest.fixture
def untidy(tmp_path):
    files = {
        f"{name}.png": size
        for name, size in (
            ("train/images/a", (99, 60)),
            ("train/images/b", (9, 9)),
            ("val/images/c", (99, 60)),
        )
    }
    labels = {
        "train/labelTxt/a.txt": (
            f"{square(5, 30)} ship\n{square(5, side=0)} ship\n{square(500)} Ship"
        ),
        "val/labelTxt/c.txt": f"{square(5, 30)} ship",
    }
    return write_files(tmp_path / "data", files | labels)


def test_check_reports_a_datasets_oddities(untidy, capsys):
    report = printed(capsys, "check", untidy)
    assert (report["images"], report["objects"]) == (3, {"Ship": 1, "ship": 3})
    expected = ["b.png", "Degenerate", "wholly outside", "'Ship' as 'ship'", "such as a with c"]
    assert [sum(part in each for each in report["problems"]) for part in expected] == [1] * 5, (
        report
    )


def test_check_draws_the_labels(untidy):
    pytest.importorskip("cv2")
    assert call("check", untidy, "--draw", untidy.parent / "drawn") == 0
    picture = read_image(untidy.parent / "drawn/c.png")
    assert (picture[35, 4:6] != 90).any() and (picture[35, 10] == 90).all()


def test_check_lists_every_fault(untidy, capsys):
    write_files(
        untidy,
        {"train/labelTxt/z.txt": "", "val/labelTxt/c.txt": "1 2", "train/images/a.png": "text"},
    )
    assert call("check", untidy, "--json") == 1
    problems = "\n".join(json.loads(capsys.readouterr().out)["problems"])
    assert all(
        part in problems for part in ("z.txt labels an image", "c.txt, line 1", "a.png is not")
    )


def test_they_need_no_torch(job):
    code = (
        "import sys; sys.modules.update(torch=None, mmengine=None, cv2=None);"
        "from rs_plugins.cli import main;"
        "job = sys.argv[1]; sys.exit(main(['score', job + '/found', job + '/labels'])"
        " or main(['merge', job + '/found', '--out', job + '/m']) or main(['check', job "
        "+ '/labels'])"
        " or main(['submit', job + '/m', '--out', job + '/a.zip']))"
    )
    finished = run_command(sys.executable, "-c", code, job)
    assert finished.returncode == 0, finished.stderr


def test_drawing_without_opencv_says_how_to_get_it(untidy, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    assert call("check", untidy, "--draw", untidy.parent / "drawn") == 1
    assert "pip install opencv-python-headless" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_hundred_thousand_detections_are_scored_in_little_memory(tmp_path):
    corners = np.array([0, 0, 20, 0, 20, 9, 0, 9])
    rows = [" ".join(map(str, corners + 30 * np.tile(divmod(n, 20), 4))) for n in range(400)]
    files = {f"labels/{n}.txt": "".join(f"{row} ship 0\n" for row in rows) for n in range(250)}
    found = "".join(f"{n} 0.9 {row}\n" for n in range(250) for row in rows)
    write_files(tmp_path, files | {"found/Task1_ship.txt": found})
    code = (
        "import sys; from rs_plugins.cli import main; main(sys.argv[1:]);"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    command = "score", tmp_path / "found", tmp_path / "labels", "--json"
    scores, kilobytes = run_command(sys.executable, "-c", code, *command).stdout.rsplit(None, 1)
    assert json.loads(scores)["mAP"] == pytest.approx(1) and int(kilobytes) < 250e6 / 1024


def test_check_draws_the_labelled_area(tmp_path):
    labels = "10 60 20 60 20 70 10 70 ship 0\n0 0 100 0 100 99 0 99 labelled-area 0\n"
    write_files(tmp_path / "data", {"a.png": (200, 99), "a.txt": labels})
    assert call("check", tmp_path / "data", "--draw", tmp_path / "out") == 0
    picture = read_image(tmp_path / "out/a.png")[75:]
    assert (picture[:, :100] == 90).all() and np.median(picture[:, 100:]) < 40
