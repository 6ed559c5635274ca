"""Merging and scoring beside DOTA's devkit, loading tiles beside MMRotate, and very large jobs."""

import contextlib
import io
import json
import os
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import rasterio
from mmengine.registry import DATASETS, DefaultScope

from rs_plugins.datasets.checking import check_dataset
from rs_plugins.datasets.reading import read_dataset
from rs_plugins.files.findings import Findings
from rs_plugins.formats.labels import dota, xview
from rs_plugins.formats.labels.record import Labels
from rs_plugins.formats.results.detections import Detections, write_detections
from rs_plugins.formats.results.table import read_folder
from rs_plugins.geometry.objects import Objects
from rs_plugins.imagery.drawing import write_png
from rs_plugins.inference.card import ModelCard
from rs_plugins.inference.model import Model
from rs_plugins.scoring.folders import score_folder
from rs_plugins.tiling.merging import merge_folders
from rs_plugins.tiling.plan import tile_windows
from rs_plugins.tiling.preprocessing import Tiling
from rs_plugins.tiling.sampling import inside
from scripts.bench import workloads
from scripts.bench.timing import Table, measure

# DOTA-v1.0's val
SCENES, OBJECTS = 458, 28_853


def _objects(count: int, span: int, classes: int = 1) -> Objects:
    quads = workloads.corners(workloads.scattered(count, span)).numpy()
    return Objects.of(quads.round(1), np.arange(count) % classes)


def _write_labels(folder: Path, name: str, objects: Objects, classes: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    dota.write_labels(folder / f"{name}.txt", Labels(objects, tuple(classes), None))


def _generated_tiles(folder: Path) -> Path:
    """Detections of each object in every tile that holds it. A few scenes hold most objects."""
    rng, tiles = np.random.default_rng(0), {}
    shares = rng.lognormal(0, 1.3, SCENES)
    for scene, count in enumerate(
        np.ceil(2 * OBJECTS * shares / shares.sum()).astype(int).tolist()
    ):
        objects = replace(_objects(count, 3000), labels=rng.choice(3, count) + scene % 13)
        for left, top, *ends in tile_windows((3000, 3000), Tiling(1024, 512)).tolist():
            seen = objects[inside(objects.centres, [left, top, *ends])].shifted(-left, -top)
            seen = seen.at((seen.quads + rng.normal(0, 1, seen.quads.shape)).round(1))
            tiles[f"P{scene:04}__1__{left}___{top}"] = replace(seen, scores=rng.random(len(seen)))
    folder.mkdir()
    write_detections(folder, Detections.of(tiles, dota.CLASSES["dota-v1.0"]))
    return folder


def devkit(table: Table, folder: Path, image: np.ndarray, tiles: Path | None) -> None:
    from dotadevkit.evaluate.task1 import voc_eval
    from dotadevkit.ops import mergebypoly

    tiles = tiles or _generated_tiles(folder / "tiles")
    ours, theirs, labels = folder / "ours", folder / "theirs", folder / "labelTxt"

    def counts_differ(*_: object) -> float:
        mine, other = (np.bincount(read_folder(each)[0].objects.labels) for each in (ours, theirs))
        return float(np.abs(mine - other).sum() / other.sum())

    table.compare(
        f"merge, {len(read_folder(tiles)[0].objects):,} detections",
        lambda: merge_folders([tiles], ours, overwrite=True),
        {"devkit": lambda: mergebypoly(tiles, theirs, os.cpu_count(), 0.1)},
        counts_differ,
    )

    # The highest-scoring detections, moved a little, serve as labels.
    rng, found = np.random.default_rng(0), read_folder(ours)[0]
    truth = found[np.argsort(-found.objects.scores)[:OBJECTS]]
    for name, objects in truth.by_image().items():
        moved = objects.points + rng.normal(0, 3, (len(objects), 1, 2))
        _write_labels(labels, name, objects.at(moved.round()), found.classes)
    (folder / "scenes.txt").write_text("\n".join(found.images))

    def official() -> dict[str, float]:
        files = f"{ours}/Task1_{{:s}}.txt", f"{labels}/{{:s}}.txt", folder / "scenes.txt"
        with contextlib.redirect_stdout(io.StringIO()):
            return {name: voc_eval(*files, name, 0.5, True)[2] for name in found.classes}

    table.compare(
        f"score, {len(found.objects):,} detections of {len(truth.objects):,} objects",
        lambda: score_folder(ours, labels).ap,
        {"devkit": official},
        lambda _, mine, other: float(
            np.mean([abs(mine[name] - other[name]) > 1e-3 for name in other])
        ),
    )


def _mosaic(image: np.ndarray, side: int) -> np.ndarray:
    # The copies are mirrored and shifted, or PNG would compress the repeats away.
    padded = np.pad(image, ((0, side), (0, side), (0, 0)), "reflect")[:side, :side]
    return cv2.warpAffine(
        padded, np.array([[1, 0.01, 0], [0.01, 1, 0]]), (side, side), borderMode=cv2.BORDER_REFLECT
    )


def loading(table: Table, folder: Path, image: np.ndarray, _: Path | None) -> None:
    os.environ["RS_PLUGINS_CACHE"] = str(folder / "cache")
    scene, objects = _mosaic(image, 4000), _objects(1000, 4000)
    for number in range(4):
        write_png(folder / f"scenes/images/P{number}.png", scene)
        _write_labels(folder / "scenes/labelTxt", f"P{number}", objects, ["ship"])
    for number, (left, top, right, bottom) in enumerate(
        tile_windows((4000, 4000), Tiling(1024, 200)).tolist()
    ):
        write_png(folder / f"tiles/images/{number}.png", scene[top:bottom, left:right])
        held = objects[inside(objects.centres, [left, top, right, bottom])].shifted(-left, -top)
        _write_labels(folder / "tiles/annfiles", str(number), held, ["ship"])
    pack = dict(type="mmdet.PackDetInputs")
    stock_loading = [
        dict(type="mmdet.LoadImageFromFile"),
        dict(type="mmdet.LoadAnnotations", box_type="qbox"),
    ]
    with DefaultScope.overwrite_default_scope("mmrotate"):
        ours = DATASETS.build(
            dict(
                type="SceneDataset",
                data_root=folder / "scenes",
                tile_size=1024,
                tile_overlap=200,
                pipeline=[dict(type="LoadScene"), pack],
            )
        )
        stock = DATASETS.build(
            dict(
                type="DOTADataset",
                data_root=str(folder / "tiles"),
                ann_file="annfiles",
                data_prefix=dict(img_path="images"),
                pipeline=[*stock_loading, pack],
            )
        )

    def hundred(dataset: object) -> None:
        for index in np.random.default_rng(0).permutation(100):
            dataset[index % len(dataset)]

    table.compare(
        "100 tiles of 1024, from PNG scenes of 4000",
        lambda: hundred(ours),
        {"MMRotate, split first": lambda: hundred(stock)},
        lambda *_: None,
    )


def scale(table: Table, folder: Path, image: np.ndarray, _: Path | None) -> None:
    _large_scenes(table, folder, image)
    objects, picture = _objects(1000, 2000, 15), cv2.imencode(".png", image[:64, :64])[1].tobytes()
    (folder / "set/images").mkdir(parents=True)
    for number in range(1000):
        (folder / f"set/images/{number}.png").write_bytes(picture)
        _write_labels(
            folder / "set/labelTxt", str(number), objects, list(dota.CLASSES["dota-v1.0"])
        )
    result = measure(lambda: check_dataset(folder / "set"))
    table.show(
        "check, 1,000,000 objects",
        "rs-plugins",
        result,
    )

    ring = np.random.default_rng(0).uniform(-90, 90, (1, 5, 2)).tolist()
    properties = dict(
        bounds_imcoords="2712,1145,2746,1177",
        edited_by="x",
        cat_id="1040010028371A00",
        type_id=73,
        ingest_time="2017/07/24 12:49:09.118+00",
        index_right=2356,
        image_id="NAME.tif",
        point_geom="0" * 50,
        feature_id=374410,
        grid_file="Grid2.shp",
    )
    feature = json.dumps(
        dict(type="Feature", properties=properties, geometry=dict(type="Polygon", coordinates=ring))
    )
    with (path := folder / "xView_train.geojson").open("w") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        file.writelines(
            f"{',' * bool(row)}{feature.replace('NAME', str(row // 1000))}\n"
            for row in range(10**6)
        )
        file.write("]}")
    result = measure(lambda: read_dataset(path, Findings(), need_images=False))
    work = f"xView's labels, 1,000,000 objects in {path.stat().st_size / 1e6:.0f} MB"
    table.show(work, "rs-plugins", result)
    assert result.answer.scenes[0].labels.classes == (xview.CLASSES[73],)


def _large_scenes(table: Table, folder: Path, image: np.ndarray) -> None:
    """All that `predict` does but the network: 1,000 objects are reported in every tile."""
    tile, rows = _objects(1000, 2048), np.tile(_mosaic(image, 1024), (1, 30, 1)).transpose(2, 0, 1)
    seconds_a_pixel = None

    def report(tiles: list[np.ndarray]) -> list[Objects]:
        return [tile] * len(tiles)

    report.batch_pixels = 0
    for side in (9_500, 30_000):
        path = folder / f"{side}.tif"
        with rasterio.open(
            path,
            "w",
            "GTiff",
            side,
            side,
            3,
            dtype="uint16",
            tiled=True,
            bigtiff="YES",
            compress="zstd",
            zstd_level=1,
        ) as file:
            for top in range(0, side, 1024):
                part = rows[:, : side - top, :side].astype(np.uint16) * 8
                file.write(part, window=((top, top + part.shape[1]), (0, side)))

        result = measure(lambda path=path: Model(ModelCard(["a"]), report).detect(path))
        seconds_a_pixel = seconds_a_pixel or result.seconds / side**2
        table.show(
            f"16-bit GeoTIFF of {side:,} squared, without the network",
            "rs-plugins",
            result,
            f"{result.seconds / side**2 / seconds_a_pixel:.2f} a pixel",
        )
        path.unlink()
