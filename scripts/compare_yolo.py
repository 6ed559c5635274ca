"""An exported fast detector beside YOLO26n-obb: one tile, and a GeoTIFF to a GeoPackage.

It needs `pip install ultralytics sahi`. The peer's weights are random, so it finds nothing and has
nothing to merge or write, which is in its favour.
"""

import argparse
import contextlib
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

os.environ.update(YOLO_OFFLINE="1", YOLO_VERBOSE="0", YOLO_AUTOINSTALL="0")

import cv2
import numpy as np
import torch
from sahi import AutoDetectionModel
from sahi.predict import get_sliced_prediction
from ultralytics import YOLO

from rs_plugins import api
from rs_plugins.imagery.scene import read_image
from rs_plugins.inference.runners import sessions

TILE = 1024
RUNTIMES = {
    "ONNX Runtime, float32": lambda graph: sessions._onnx_runtime(graph, "cpu"),
    "OpenVINO, float32": lambda graph: sessions._openvino(graph, True),
    "OpenVINO, its own choice of precision": lambda graph: sessions._openvino(graph, False),
}


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def exported_peer(format: str, **options: bool) -> str:
    model = YOLO("yolo26n-obb.yaml")
    for layer in model.model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            # Otherwise untrained activations shrink to denormals, which are slow.
            layer.running_var.uniform_(0.3, 0.6)
    with contextlib.redirect_stdout(sys.stderr):
        return model.export(format=format, imgsz=TILE, **options)


def through_sahi(peer: AutoDetectionModel, scene: Path, zoom: float, overlap: int) -> None:
    image, share = read_image(scene), overlap / TILE
    get_sliced_prediction(
        image if zoom == 1 else cv2.resize(image, None, fx=zoom, fy=zoom),
        peer,
        slice_height=TILE,
        slice_width=TILE,
        overlap_height_ratio=share,
        overlap_width_ratio=share,
        perform_standard_pred=False,
        verbose=0,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an ONNX file of fast_quick.py")
    parser.add_argument("scene", type=Path, help="a GeoTIFF")
    args = parser.parse_args()
    model, scene = args.model.resolve(), args.scene.resolve()

    def row(work: str, ours: float, theirs: float) -> None:
        print(f"| {work} | {1e3 * ours:,.0f} | {1e3 * theirs:,.0f} | {theirs / ours:.2f} |")

    print("| work | ours, ms | YOLO26n-obb, ms | ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        path = exported_peer("openvino")
        graphs = [
            Path(each).read_bytes() for each in (model, exported_peer("onnx", simplify=False))
        ]
        tile = (read_image(scene)[:TILE, :TILE].transpose(2, 0, 1)[None] - np.float32(115)) / 58
        for name, start in RUNTIMES.items():
            calls = [partial(start(graph), [np.ascontiguousarray(tile)]) for graph in graphs]
            row(name, *np.min([list(map(seconds, calls)) for _ in range(15)], axis=0))

        ours = api.load_model(model)
        peer = AutoDetectionModel.from_pretrained("ultralytics", model_path=path, image_size=TILE)
        scale = ours.card.preprocessing
        row(
            "the scene, against SAHI on OpenVINO",
            seconds(lambda: api.predict(ours, scene, "found", format="gpkg")),
            seconds(lambda: through_sahi(peer, scene, scale.zoom, scale.tile_overlap)),
        )


if __name__ == "__main__":
    main()
