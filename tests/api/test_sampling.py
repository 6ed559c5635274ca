"""From `sample`, by way of a person's corrections, to `estimate`."""

import csv
import json

import numpy as np
import pyogrio
import pytest
import shapely

from rs_plugins import api
from rs_plugins.cli import main
from rs_plugins.datasets.reading import read_dataset
from rs_plugins.errors import InputError
from rs_plugins.files.findings import Findings
from rs_plugins.formats.results.layers import write_layer
from rs_plugins.imagery.drawing import write_png
from tests.layouts import UTM, on_map, polygons, write_geotiff
from tests.runners import blob_model, field_of_blobs, model_of

PIXELS, CENTRES = field_of_blobs(600, 400)
# The model misses every third object, since those are dim.
for x, y in CENTRES[::3]:
    PIXELS[y - 4 : y + 4, x - 6 : x + 6] = 150
FOUND = len(CENTRES) - len(CENTRES[::3])


def drawn(tmp_path, name="a.tif", model=None, **options):
    if not (tmp_path / name).exists():
        (write_geotiff if name.endswith("tif") else write_png)(tmp_path / name, PIXELS)
    model, options = model or blob_model(classes=["tree"]), dict(plot_size=100, plots=8) | options
    return api.sample(model, tmp_path / name, tmp_path / "out", **options)


def truth_in(window):
    return int(((window[:2] <= CENTRES) & (window[2:] > CENTRES)).all(axis=1).sum())


def type_in(tmp_path, limit=None, **style):
    with (path := tmp_path / "out/plots.csv").open() as file:
        header, *rows = csv.reader(file)
    for row in rows[:limit]:
        row[-1] = truth_in(list(map(int, row[2:6])))
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, **style).writerows([map(str.upper, header), [], *rows[::-1]])


def test_typed_counts_correct_the_model(tmp_path, capsys):
    drawn(tmp_path, plots=12)
    with pytest.raises(InputError, match="No plot has been checked"):
        api.estimate(tmp_path / "out")
    type_in(tmp_path, delimiter=";")
    assert main(["estimate", str(tmp_path / "out"), "--json"]) == 0
    tree = json.loads(capsys.readouterr().out)["tree"]
    assert FOUND == tree["count"] < tree["low"] <= len(CENTRES) <= tree["high"]
    assert tree["estimate"] == pytest.approx(len(CENTRES), rel=0.1)


def test_more_plots_keep_what_was_typed_and_all_are_exact(tmp_path):
    first = drawn(tmp_path)
    type_in(tmp_path, delimiter=";")
    with pytest.raises(InputError, match="holds a sample of 8"):
        drawn(tmp_path, seed=1, plots=12)
    more = drawn(tmp_path, plots=99)
    assert len(more) == 24 and [it.window for it in more[:8]] == [it.window for it in first]
    assert sum(each.counts[0] for each in more) == FOUND
    partial = api.estimate(tmp_path / "out")
    assert partial.totals[0].plots == 8 and "those classes: 9, 10" in partial.remarks[1]
    with (tmp_path / "out/plots.csv").open("a") as file:
        file.writelines(f"{it.number};;;;;;Tree;;{truth_in(it.window)}\n" for it in more[8:])
    assert api.estimate(tmp_path / "out").totals[0][3:] == (*[len(CENTRES)] * 3, 24)


@pytest.mark.parametrize("text", ["many", "-1", "2.5", '"1,200"', "1.000"])
def test_an_unclear_count_is_refused(tmp_path, text):
    drawn(tmp_path, plots=1)
    (tmp_path / "out/plots.csv").write_text(f"plot,class,true\n1,tree,{text}\n")
    with pytest.raises(InputError, match=r"line 2.*not a count"):
        api.estimate(tmp_path / "out")


def test_corrected_labels_count_and_are_training_data(tmp_path):
    plots = drawn(tmp_path, "a.png")
    paths = sorted((tmp_path / "out/labels").glob("*.json"))
    contents = [json.loads(path.read_text()) for path in paths]
    del contents[0]["shapes"][0]
    contents[1]["flags"]["checked"] = True
    # Saving a file again is no check.
    for path, content in zip(paths, contents, strict=True):
        path.write_text(json.dumps(content, indent=2))
    assert api.estimate(tmp_path / "out").totals[0][4:] == (None, None, 2)
    (scene,) = read_dataset(tmp_path, Findings(), labels=tmp_path / "out/checked.csv").scenes
    assert len(scene.labels.objects) == plots[0].counts[0] + plots[1].counts[0] - 1
    assert scene.labels.area.area == 2 * 100 * 100
    assert np.abs(scene.labels.objects.centres[:, None] - CENTRES).sum(2).min(1).max() < 0.1
    (tmp_path / "out/plots.csv").write_text("plot,class,true\n1,tree,99\n")
    with pytest.raises(InputError, match=r"has 99 for .tree. in plot 1"):
        api.estimate(tmp_path / "out")


def test_objects_drawn_in_a_gis_count(tmp_path):
    plots = drawn(tmp_path)
    path = tmp_path / "out/maps/objects_from_1.gpkg"
    shapes = shapely.from_wkb(pyogrio.raw.read(path)[2])
    left, top = plots[2].window[:2]
    added = shapely.transform(shapely.box(left + 2, top + 2, left + 6, top + 9), on_map)
    write_layer(
        path, "objects", np.append(shapes, added), {"class": ["tree"] * len(shapes) + [None]}, UTM
    )
    assert api.estimate(tmp_path / "out").totals[0].plots == 1
    (scene,) = read_dataset(tmp_path, Findings(), labels=tmp_path / "out/checked.gpkg").scenes
    assert len(scene.labels.objects) == plots[2].counts[0] + 1
    assert scene.labels.area.bounds == pytest.approx(plots[2].window, abs=0.01)


def test_zones_and_an_area(tmp_path):
    zones = polygons(
        tmp_path / "zones.geojson", (0, 0, 300, 400), (300, 0, 600, 400), name=["=w", "e"]
    )
    area = polygons(tmp_path / "area.geojson", (0, 0, 600, 200))
    assert len(drawn(tmp_path, zones=zones, area=area, plots=99)) == 12
    type_in(tmp_path)
    found = api.estimate(tmp_path / "out")
    assert found.totals[0].estimate == truth_in((0, 0, 600, 200))
    assert [(it.zone, it.estimate, it.plots) for it in found.by_zone] == [
        ("=w", truth_in((0, 0, 300, 200)), 6),
        ("e", truth_in((300, 0, 600, 200)), 6),
    ]
    assert "'=w" in (tmp_path / "out/estimates.csv").read_text()


def test_a_density_is_sampled_too(tmp_path):
    def flat(tiles):
        return [np.full((1, -(-len(it) // 8), -(-it.shape[1] // 8)), 0.01, "f4") for it in tiles]

    drawn(tmp_path, model=model_of(flat, classes=["tree"], kind="density"), plots=12)
    type_in(tmp_path)
    (tree,) = api.estimate(tmp_path / "out").totals
    assert tree.counted in (37, 38) and tree.low <= len(CENTRES) <= tree.high


def test_two_flights_of_one_ground_do_not_check_each_other(tmp_path, caplog):
    for name in "ab":
        write_geotiff(tmp_path / f"{name}.tif", PIXELS)
    api.sample(blob_model(classes=["tree"]), tmp_path, tmp_path / "out", plots=30, plot_size=100)
    assert "--mosaic" in caplog.text
    with pytest.raises(InputError, match="No plot has been checked"):
        api.estimate(tmp_path / "out")


def test_a_new_draw_leaves_nothing_of_the_old(tmp_path):
    drawn(tmp_path)
    type_in(tmp_path)
    api.estimate(tmp_path / "out")
    old = (tmp_path / "out/plots.csv").read_bytes()
    drawn(tmp_path, plots=2, seed=1, overwrite=True)
    assert not (tmp_path / "out/estimates.csv").exists() and len(drawn(tmp_path, seed=1)) == 8
    (tmp_path / "out/plots.csv").write_bytes(old)
    with pytest.raises(InputError, match="another sample"):
        api.estimate(tmp_path / "out")


def test_a_zone_that_cuts_its_plots_keeps_an_interval(tmp_path):
    drawn(tmp_path, zones=polygons(tmp_path / "zones.geojson", (0, 0, 250, 400)), plots=99)
    type_in(tmp_path)
    (west,) = api.estimate(tmp_path / "out").by_zone
    assert west.low < truth_in((0, 0, 250, 400)) < west.high
