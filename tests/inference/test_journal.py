"""A stopped prediction goes on from its last tile, and replaces only what it wrote."""

import copy
import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from rs_plugins import api
from rs_plugins.errors import InputError
from rs_plugins.imagery.scene import Scene
from rs_plugins.inference.batches import ProcessGroup
from rs_plugins.inference.sources import SourceOpener
from rs_plugins.inference.sweep import sweep
from tests.layouts import write_geotiff
from tests.runners import FunctionRunner, assert_at, blob_model, bright_blobs, field_of_blobs

PIXELS, CENTRES = field_of_blobs(600, 400)
TILES = 7 * 5


def predict_until_killed(scene, out):
    def dying(tiles):
        if len(runner.batches) > 20:
            os.kill(os.getpid(), signal.SIGKILL)
        return bright_blobs(tiles)

    runner = FunctionRunner(dying, 0)
    api.predict(replace(blob_model(), runner=runner), scene, out)


def test_a_kill_in_the_middle_of_a_scene_loses_no_tile(tmp_path):
    scene, out = write_geotiff(tmp_path / "a.tif", PIXELS), tmp_path / "out"
    run = multiprocessing.get_context("spawn").Process(
        target=predict_until_killed, args=(scene, out)
    )
    run.start()
    run.join()
    model = blob_model()
    assert_at(api.predict(model, scene, out)["a"], CENTRES)
    assert len(model.runner.batches) == TILES - 20
    assert sorted(path.name for path in out.iterdir()) == [f"Task1_{name}.txt" for name in "abc"]


def test_processes_share_one_scene(tmp_path):
    barrier, values, results = threading.Barrier(2), [None, None], {}

    class Member(ProcessGroup):
        size = 2

        def all_gather(self, value):
            values[self.rank] = copy.deepcopy(value)
            barrier.wait(20)
            gathered = list(values)
            barrier.wait(20)
            return gathered

    def work(rank):
        model, group = blob_model(), Member()
        group.rank, source = rank, SourceOpener(model.card.preprocessing).anything(PIXELS)
        found, _ = sweep(model, dict(a=source), lambda job, each, seen: each, group=group)
        results[rank] = found["a"], len(model.runner.batches)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, (0, 1)))
    assert_at(results[1][0], CENTRES)
    assert (results[0][1], results[1][1]) == (18, 17)


def test_windows_are_read_while_the_network_runs(monkeypatch):
    read, pixels, ahead = [], Scene.pixels, threading.Event()

    def noting(*arguments):
        read.append(1)
        if len(read) > 1:
            ahead.set()
        return pixels(*arguments)

    monkeypatch.setattr(Scene, "pixels", noting)
    waiting = FunctionRunner(lambda tiles: ahead.wait(20) and bright_blobs(tiles), 0)
    assert_at(replace(blob_model(), runner=waiting).detect(PIXELS), CENTRES)


def test_small_images_are_batched(tmp_path):
    for name in "abcde":
        write_geotiff(tmp_path / f"{name}.tif", PIXELS[:64, :64])
    model = blob_model(batch_pixels=4 * 64 * 64)
    assert list(map(len, api.predict(model, tmp_path).values())) == [4] * 5
    assert list(map(len, model.runner.batches)) == [4, 1]


def test_tiles_shrink_when_memory_runs_out(caplog):
    def frugal(tiles):
        if max(tiles[0].shape) > 300:
            raise MemoryError
        return bright_blobs(tiles)

    assert_at(replace(blob_model(1024), runner=FunctionRunner(frugal, 0)).detect(PIXELS), CENTRES)
    assert "shrink to 256" in caplog.text


def test_a_rerun_keeps_an_edited_file_and_writes_a_lost_one_again(tmp_path):
    for name in "ab":
        write_geotiff(tmp_path / f"in/{name}.tif", PIXELS[:99, :99])
    (tmp_path / "in/c.tif").write_text("broken")

    def run():
        api.predict(blob_model(), tmp_path / "in", tmp_path / "out", format="geojson")

    with pytest.raises(api.SomeImagesFailed):
        run()
    write_geotiff(tmp_path / "c.tif", PIXELS[:99, :99]).replace(tmp_path / "in/c.tif")
    (tmp_path / "out/a.geojson").write_text("mine")
    with pytest.raises(InputError, match=r"a\.geojson has been changed"):
        run()
    assert (tmp_path / "out/a.geojson").read_text() == "mine"
    (tmp_path / "out/a.geojson").unlink()
    run()
    assert sorted(path.stem for path in (tmp_path / "out").iterdir()) == ["a", "b", "c"]
