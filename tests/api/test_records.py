"""What crosses a process boundary is plain data, and loading a model leaves the process alone."""

import pickle
import sys
from dataclasses import fields

import numpy as np
import pytest
import rasterio

from rs_plugins import api
from rs_plugins.cli.scenes import OPTIONS
from rs_plugins.errors import InputError
from rs_plugins.inference.sweep import sweep
from tests.commands import run_command
from tests.inference.test_released import RELEASED
from tests.layouts import NORTH_UP, write_geotiff
from tests.runners import assert_at, blob_model, field_of_blobs

PIXELS, CENTRES = field_of_blobs(300, 200)


def copied(value):
    return pickle.loads(pickle.dumps(value))


@pytest.fixture
def sheets(tmp_path):
    for left in (0, 150):
        place = NORTH_UP @ rasterio.Affine.translation(left, 0)
        write_geotiff(tmp_path / f"sheets/{left}.tif", PIXELS[:, left : left + 150], place)
    return tmp_path / "sheets"


def test_a_pickled_prediction_can_still_be_drawn_and_written(sheets, tmp_path):
    result = copied(api.predict(blob_model(), sheets, mosaic=True))
    assert_at(result["mosaic"], CENTRES)
    assert result["mosaic"].picture().shape == (200, 300, 3)
    result.write(tmp_path / "out", "gpkg")
    assert len(result.to_geodataframe()) == len(CENTRES)
    assert copied(api.count(blob_model(), sheets, mosaic=True)).classes == ["a", "b", "c"]


def test_detections_in_an_array_or_an_open_dataset_pickle(sheets):
    assert_at(copied(blob_model().detect(PIXELS)), CENTRES)
    with rasterio.open(sheets / "0.tif") as file:
        found = blob_model().detect(file)
        assert np.array_equal(copied(found).picture(), found.picture())


def test_a_failure_pickles_with_its_result(sheets):
    (sheets / "bad.tif").write_text("no image")
    with pytest.raises(api.SomeImagesFailed) as caught:
        api.predict(blob_model(), sheets)
    again = copied(caught.value)
    assert str(again) == str(caught.value) and sorted(again.result) == ["0", "150"]


def test_a_pickled_job_reads_the_same_windows(sheets):
    model = blob_model()
    sources = model.opener.mosaics(
        {each.stem: model.opener.file(each) for each in sheets.iterdir()}
    )
    job = copied(sweep(model, sources, lambda job, *_: job)[0]["mosaic"])
    left, top, right, bottom = window = job.plan.grids[0].windows[1].tolist()
    with job.source.open() as scene:
        assert np.array_equal(scene.pixels(window).values, PIXELS[top:bottom, left:right])


def test_a_card_cannot_be_edited():
    with pytest.raises(TypeError, match="frozen"):
        blob_model().card.score_thresholds["a"] = 0.1


def test_the_commands_have_every_shared_option():
    names = {names[0].removeprefix("--").replace("-", "_") for names, _ in OPTIONS}
    assert names | {"launcher"} == {each.name for each in fields(api.Options)}


def test_a_loaded_model_refuses_another_device():
    with pytest.raises(InputError, match="already loaded, on the device cpu"):
        api.predict(api.load_model(RELEASED / "boxes_v2/model.pth"), RELEASED, device="cuda:7")


def test_loading_a_model_leaves_the_allocator_alone(tmp_path):
    code = """if True:
        import sys
        from rs_plugins import api, native
        native.keep_freed_memory = lambda: sys.exit("it changed the allocator")
        api.load_model(sys.argv[1]).detect(sys.argv[2])
        import rs_plugins.accelerate
    """
    files = RELEASED / "boxes_v2/model.pth", RELEASED / "scene.png"
    finished = run_command(sys.executable, "-c", code, *files)
    assert finished.returncode == 0, finished.stderr[-2000:]
