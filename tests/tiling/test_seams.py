from contextlib import nullcontext
from dataclasses import dataclass, replace

import cv2
import numpy as np
import pytest
import shapely

from rs_plugins.datasets.reading import read_scenes
from rs_plugins.errors import InputError
from rs_plugins.formats.labels.record import classes_of
from rs_plugins.geometry.objects import Objects
from rs_plugins.geometry.shapes import box_corners, signed_areas, upright_quads
from rs_plugins.imagery.scene import Pixels, Scene
from rs_plugins.inference.options import Options
from rs_plugins.inference.sources import SceneSource
from rs_plugins.inference.sweep import sweep_all
from rs_plugins.scoring.protocols import Protocol, score
from rs_plugins.tiling.plan import tile_windows
from rs_plugins.tiling.preprocessing import Preprocessing, Tiling
from rs_plugins.tiling.seams import join_tiles
from rs_plugins.tiling.views import views_for
from tests.layouts import write_geotiff
from tests.runners import model_of


def test_the_last_tile_slides_back():
    assert tile_windows((250, 60), Tiling(100, 20)).tolist() == [
        [0, 0, 100, 60],
        [80, 0, 180, 60],
        [150, 0, 250, 60],
    ]
    assert tile_windows((100, 100), Tiling(100, 20)).tolist() == [[0, 0, 100, 100]]


def blobs(tiles):
    """A detector of bright rectangles, which sees only its tile."""
    stats = [
        cv2.connectedComponentsWithStats((tile[..., 0] > 127).view(np.uint8))[2] for tile in tiles
    ]
    return [
        Objects.of([[x, y, x + w, y, x + w, y + h, x, y + h] for x, y, w, h, _ in each[1:]])
        for each in stats
    ]


def detect_scene(image, function, preprocessing, batch_pixels=0, resolution=None, **options):
    model = model_of(function, preprocessing, batch_pixels)
    model = replace(model, options=Options(gsd=resolution, **options))
    is_source = isinstance(image, SceneSource)
    return sweep_all(model, [image if is_source else model.opener.anything(image)])[0]


def sorted_bounds(objects):
    return np.array(
        sorted(objects.bounds.tolist(), key=lambda row: np.round(np.divide(row[:2], 43)).tolist())
    )


def chequered(seed, least=1):
    rng, scene = np.random.default_rng(seed), np.zeros((516, 731, 3), np.uint8)
    for top in range(0, 500, 43):
        for left in range(0, 730, 43):
            scene[top : top + rng.integers(least, 39), left : left + rng.integers(least, 39)] = 255
    return scene


@pytest.mark.parametrize("seed", range(3))
def test_an_object_on_a_border_comes_out_once_and_whole(seed):
    scene = chequered(seed)
    tiled = detect_scene(scene, blobs, Preprocessing(128, 40), batch_pixels=5 * 128**2)
    assert sorted(tiled.quads.tolist()) == sorted(blobs([scene])[0].quads.tolist())


def test_a_horizontal_box_larger_than_a_tile_is_stitched():
    scene = np.zeros((400, 500, 3), np.uint8)
    scene[30:290, 50:470] = 255
    found = detect_scene(scene, blobs, Preprocessing(128, 32))
    assert found.quads.tolist() == [[50, 30, 470, 30, 470, 290, 50, 290]]


def test_faint_views_do_not_lengthen_a_sure_object():
    windows = tile_windows((2000, 240), Tiling(256, 128))

    def seen(left, right):
        """A runway that ends at 720. Tiles that see more of the road beyond it suspect both."""
        is_sure = 720 - left > right - 720
        bounds = max(left, 60), 100, min(right, 720 if is_sure else 1900), 140
        return Objects.of(upright_quads(bounds), 0, 0.95 if is_sure else 0.05)

    found = join_tiles({at: seen(*it[::2]) for at, it in enumerate(windows)}, windows, 0.3)
    assert found[found.scores > 0.5].bounds.tolist() == [[60, 100, 720, 140]]


def test_every_view_lands_on_the_same_objects(monkeypatch):
    scene = chequered(0, least=15)
    for view in views_for(tta=True):
        with monkeypatch.context() as patch:
            patch.setattr("rs_plugins.inference.sweep.views_for", lambda *_, view=view: [view])
            found = detect_scene(scene, blobs, Preprocessing(600, 100))
        error = np.abs(sorted_bounds(found) - sorted_bounds(blobs([scene])[0])).max()
        assert error <= (0 if view.scale == 1 else 1)
        assert (signed_areas(found.points) > 0).all()
    fused = detect_scene(scene, blobs, Preprocessing(600, 100), tta=True)
    assert fused.scores.tolist() == [1] * 12 * 17


class Oracle(Scene):
    """Reports the visible part of each label, more surely the more of it there is, or not."""

    def __init__(self, truth, width, height, fragments_score):
        self.truth, self.width, self.height = truth, width, height
        self.shapes = shapely.convex_hull(shapely.multipoints(truth.points))
        self.fragments_score = fragments_score

    def pixels(self, window, zoom):
        """Its pixels say where it lies, since the runner has nothing else to go by."""
        shape = window[3] - window[1], window[2] - window[0], 4
        return Pixels(np.broadcast_to(np.uint16(window), shape), None)

    def __call__(self, tiles):
        left, top, right, bottom = window = tiles[0][0, 0, :4].astype(int)
        # What lies outside the scene is not cut by a tile.
        edges = np.where(np.equal(window, self.whole), [-1e5, -1e5, 1e5, 1e5], window)
        parts = self.shapes & shapely.box(*edges)
        seen = shapely.area(self.shapes & shapely.box(left, top, right, bottom)) > 1
        found = self.truth[seen]
        for row in np.flatnonzero(
            shapely.area(parts[seen]) < shapely.area(self.shapes[seen]) - 1e-6
        ):
            found.quads[row] = shapely.get_coordinates(shapely.oriented_envelope(parts[seen][row]))[
                :4
            ].ravel()
            found.scores[row] *= self.fragments_score
        return [found.shifted(-left, -top)]


@dataclass(frozen=True, kw_only=True)
class OracleSource(SceneSource):
    def open(self):
        return nullcontext(self.label)


def oracle_report(scenes, classes, size, overlap, fragments_score):
    images = []
    for truth in scenes:
        oracle = Oracle(
            truth, *np.ceil(truth.bounds[:, 2:].max(axis=0)).astype(int).tolist(), fragments_score
        )
        source = OracleSource(opener=None, label=oracle, size=(oracle.width, oracle.height))
        images.append((detect_scene(source, oracle, Preprocessing(size, overlap)), truth))
    return score(images, classes, Protocol("dota-v1.5")), sum(len(found) for found, _ in images)


@pytest.mark.parametrize("fragments_score", [0.5, 1.1])
def test_piers_longer_than_a_tile_come_out_once_and_whole(fragments_score):
    rng, scenes = np.random.default_rng(0), []
    for angle in rng.uniform(0, np.pi, 8):
        across = np.array([-np.sin(angle), np.cos(angle)])
        piers = [
            box_corners(
                *(700 + 70 * step * across), rng.uniform(80, 900), rng.uniform(15, 60), angle
            )
            for step in range(-4, 5)
        ]
        scenes.append(Objects.of(piers, 0, 0.8))
    report, count = oracle_report(scenes, ["harbor"], 256, 64, fragments_score)
    assert (report.mean_ap, count) == (1, 72)


@pytest.mark.realdata
@pytest.mark.parametrize("fragments_score", [0.5, 1, 1.1])
@pytest.mark.parametrize(("size", "overlap"), [(2048, 512), (1024, 200), (512, 128), (256, 64)])
def test_the_oracle_loses_nothing_on_real_scenes(shared, size, overlap, fragments_score):
    folders = (shared / "data" / name / "labelTxt" for name in ("dota", "dota_scoring"))
    scenes = [scene for folder in folders for scene in read_scenes(folder, need_images=False)]
    classes = classes_of(scenes)
    truth = [scene.objects(classes) for scene in scenes]
    untiled = score(list(zip(truth, truth, strict=True)), classes, Protocol("dota-v1.5"))
    tiled, count = oracle_report(truth, classes, size, overlap, fragments_score)
    assert count == sum(map(len, truth))
    assert tiled.mean_ap > untiled.mean_ap - 0.01


def test_tiles_of_no_data_are_skipped(tmp_path):
    pixels = np.full((128, 512, 1), -9999, "float32")
    pixels[:, 400:] = 1
    pixels[10:20, 450:470] = 5
    shown = []
    path = write_geotiff(tmp_path / "a.tif", pixels, nodata=-9999)
    levels = Preprocessing(128, 0, radiometry=dict(black=[1], white=[5]))
    found = detect_scene(
        path,
        lambda tiles: shown.extend(tiles) or blobs([np.uint8(each) for each in tiles]),
        levels,
        10**6,
    )
    assert (len(shown), found.bounds.tolist()) == (1, [[450, 10, 470, 20]])


def test_a_scene_outside_the_training_resolutions_is_resampled_into_them():
    model = Preprocessing(resolutions=(0.2, 0.5))
    zooms = [model.zoom_for((99, 99), metres)[0] for metres in (None, 0.05, 0.15, 0.3, 0.7, 1.5)]
    assert zooms == pytest.approx([1, 0.25, 0.75, 1, 1.4, 3])
    with pytest.raises(InputError, match="--gsd"):
        model.zoom_for((99, 99), 10)

    scene, sizes = chequered(0, least=15), set()
    found = detect_scene(
        scene,
        lambda tiles: sizes.add(tiles[0].shape) or blobs(tiles),
        model,
        resolution=1,
    )
    assert sizes == {(1032, 1462, 3)}
    assert np.abs(sorted_bounds(found) - sorted_bounds(blobs([scene])[0])).max() <= 0.5
