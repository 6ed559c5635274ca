"""Imagery at another scale is resized, and unfamiliar imagery is named."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from rs_plugins import api
from rs_plugins.imagery.drawing import write_png
from rs_plugins.inference.familiarity import Doubt, profile_of, statistics_of
from rs_plugins.inference.probing import favourite_zoom
from tests.layouts import write_geotiff
from tests.runners import assert_at, bright_blobs, field_of_blobs, model_of

PIXELS, CENTRES = field_of_blobs(400, 300)


def knows_one_size(tiles):
    """It is sure of a blob 12 pixels long, and ever less so of a larger or a smaller one."""
    found = bright_blobs(tiles)
    octaves = (np.log2(np.ptp(each.points[..., 0], axis=1) / 12) for each in found)
    return [
        replace(it, scores=0.9 * np.exp(-(off**2))) for it, off in zip(found, octaves, strict=True)
    ]


def model(function=knows_one_size, **card):
    return model_of(function, classes=["a"], score_thresholds=dict(a=0.5), **card)


@pytest.mark.parametrize("size", [0.5, 1, 3])
def test_the_scale_is_found(tmp_path, caplog, size):
    write_png(tmp_path / "a.png", cv2.resize(PIXELS, None, fx=size, fy=size))
    assert api.count(model(), tmp_path)["a"].tolist() == [len(CENTRES)]
    assert ("another scale" in caplog.text) == (size != 1)
    assert "unfamiliar" not in caplog.text


def test_zoom_overrules_it(tmp_path, caplog):
    write_png(tmp_path / "a.png", large := cv2.resize(PIXELS, None, fx=3, fy=3))
    assert api.count(model(), tmp_path, zoom=1)["a"].tolist() == [0]
    assert "another scale" not in caplog.text
    assert_at(model().detect(large, zoom=1 / 3), 3 * CENTRES, slack=2)


def profile():
    windows = [statistics_of(PIXELS[top:][:100], None) for top in range(0, 200, 10)]
    return profile_of([Doubt(10, 100)] * 5, windows)


@pytest.mark.parametrize(("bands", "is_odd"), [([0, 1, 2], False), ([0, 0, 3], True)])
def test_wrong_bands_are_unfamiliar(tmp_path, caplog, bands, is_odd):
    write_geotiff(tmp_path / "a.tif", np.dstack([PIXELS, PIXELS[..., 0] // 3])[..., bands])
    api.count(model(profile=profile()), tmp_path)
    assert ("unfamiliar" in caplog.text and "order of the bands" in caplog.text) == is_odd


def test_hesitation_is_unfamiliar(tmp_path, caplog):
    def hesitant(tiles):
        return [replace(it, scores=np.resize([0.9, 0.4], len(it))) for it in bright_blobs(tiles)]

    write_png(tmp_path / "a.png", PIXELS)
    api.count(model(hesitant, profile=profile()), tmp_path)
    assert "unfamiliar" in caplog.text and "doubts 1.00" in caplog.text


def test_a_model_that_likes_another_scale_leaves_its_own_alone(tmp_path, caplog):
    write_png(path := tmp_path / "a.png", cv2.resize(PIXELS, None, fx=2, fy=2))
    zoom = favourite_zoom(model(), [model().opener.file(path)])
    assert zoom == pytest.approx(0.5, rel=0.15)
    for card in (dict(profile=dict(favourite_zoom=zoom)), dict(kind="points")):
        api.count(model(**card), tmp_path)
    assert "another scale" not in caplog.text
