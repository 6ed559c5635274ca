import json
import shutil

import numpy as np
import pytest
import torch
from mmengine.registry import METRICS


def evaluate(root, found, classes, **options):
    metric = METRICS.build(dict(type="SceneMetric", **options))
    metric.dataset_meta = dict(classes=classes)
    (root / "images").mkdir(exist_ok=True)
    for name in found:
        (root / f"images/{name}.png").touch()
    metric.process(
        None,
        [
            dict(img_path=root / f"images/{name}.png", pred_instances=each)
            for name, each in found.items()
        ],
    )
    return metric.evaluate(len(found))


def test_scores_against_the_labelled_quadrilateral_not_its_rectangle(tmp_path):
    (tmp_path / "labelTxt").mkdir()
    (tmp_path / "labelTxt/a.txt").write_text(
        "0 0 10 0 3 3 0 10 dart 0\n20 0 30 0 30 10 20 10 square 0\n"
    )
    boxes = torch.tensor([[2.5, 2.5, 200**0.5, 50**0.5, -np.pi / 4], [25, 5, 10, 10, 0]])
    found = dict(a=dict(bboxes=boxes, scores=torch.ones(2), labels=torch.arange(2)))
    assert evaluate(tmp_path, found, ["dart", "square"]) == {
        "dota/mAP": 0.5,
        "dota/AP/dart": 0,
        "dota/AP/square": 1,
    }


@pytest.mark.realdata
@pytest.mark.parametrize("protocol", ["dota-v1.0", "dota-v1.5"])
def test_matches_the_official_devkit(shared, tmp_path, protocol):
    folder = shared / "data/dota_scoring"
    expected = json.loads((folder / "expected.json").read_text())[protocol]
    (tmp_path / "labelTxt").mkdir()
    labels = [
        shutil.copy(path, tmp_path / "labelTxt" / path.name) for path in folder.glob("labelTxt/*")
    ]
    rows = [
        (line.split()[0], [label, *map(float, line.split()[1:])])
        for label, name in enumerate(expected)
        for line in (folder / f"detections/Task1_{name}.txt").read_text().splitlines()
    ]
    found = {}
    for path in labels:
        table = torch.tensor(
            [row for image, row in rows if image == path.stem], dtype=torch.float64
        )
        found[path.stem] = dict(labels=table[:, 0].long(), scores=table[:, 1], bboxes=table[:, 2:])
    others = {
        line.split()[8] for path in labels for line in path.read_text().splitlines()[2:]
    } - set(expected)
    scores = evaluate(tmp_path, found, [*expected, *others], protocol=protocol)
    for name, ap in expected.items():
        # The devkit leaves tied scores unordered, which moves the vehicle classes.
        assert scores[f"dota/AP/{name}"] == pytest.approx(
            ap, abs=0.002 if "vehicle" in name else 1e-7
        )


def test_a_splitters_tiles_are_scored_as_their_scene(tmp_path):
    for folder in ("annfiles", "labelTxt"):
        (tmp_path / folder).mkdir()
    cars = "100 0 110 0 110 10 100 10 car 0\n200 0 210 0 210 10 200 10 car 0"
    (tmp_path / "labelTxt/P1.txt").write_text(cars)
    found = {}
    for left, score in ((0, 0.9), (90, 0.8)):
        name = f"P1__1024__{left}___0"
        (tmp_path / f"annfiles/{name}.txt").touch()
        # Unmerged, the first car's second view would come before the other car, as a false one.
        boxes = torch.tensor([[x - left, 0, x + 10 - left, 10] for x in (100.0, 200.0)])
        scores = torch.tensor([score, score / 2])
        found[name] = dict(bboxes=boxes, scores=scores, labels=torch.zeros(2))
    assert evaluate(tmp_path, found, ["car"])["dota/mAP"] == 1
