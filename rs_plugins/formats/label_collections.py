"""Datasets whose label files each cover many images: COCO, xView, map layers, tables of points."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from rs_plugins.errors import InputError
from rs_plugins.formats import coco, points, vectors, xview
from rs_plugins.formats.georeference import read_georeference
from rs_plugins.formats.inventory import Inventory, split_in
from rs_plugins.formats.labels import Findings, LabelFile, Scene
from rs_plugins.formats.text import MAX_JSON_BYTES, read_text


class LabelCollections:
    def __init__(self, inventory: Inventory, findings: Findings, need_images: bool) -> None:
        self.inventory, self.findings, self.need_images = inventory, findings, need_images
        self._map_layers: set[Path | None] = set()

    def read(self) -> dict[str, list[Scene]]:
        inventory = self.inventory
        found: dict[str, dict[str, Scene]] = {}
        for path in inventory.candidates(".json", ".geojson", ".csv", *vectors.SIGNATURES):
            split = inventory.split_of(path) or split_in(re.split(r"[\W_]+", path.stem.lower()))
            with self.findings.catching():
                for scene in self._scenes_in(path, split):
                    home = inventory.home_of(scene.name, split)
                    if home is not None:
                        scene = replace(scene, image=inventory.images[home][scene.name])
                    # The file's own split wins: one folder often holds the images of several.
                    scenes = found.setdefault(split or home or "", {})
                    earlier = scenes.get(scene.name)
                    scenes[scene.name] = self._joined(earlier, scene) if earlier else scene
        used = {scene.image for scenes in found.values() for scene in scenes.values()}
        for images in inventory.images.values() if not inventory.chosen else ():
            for image in images.values() if used.intersection(images.values()) else ():
                if image not in used:
                    self.findings.note("Images that no label file mentions, left out", image)
        return {split: [scenes[name] for name in sorted(scenes)] for split, scenes in found.items()}

    def _scenes_in(self, path: Path, split: str) -> Iterator[Scene]:
        if path.suffix.lower() in vectors.SIGNATURES:
            yield from self._on_map(list(vectors.read_layers(path)), path, split)
            return
        if path.suffix.lower() == ".csv":
            yield from self._in_table(points.read_csv_of_many(path), path, split)
            return
        text = read_text(path, MAX_JSON_BYTES)
        is_xview, is_coco = '"bounds_imcoords"' in text, '"annotations"' in text
        if not is_xview and not is_coco and '"features"' in text:
            yield from self._on_map([vectors.parse_geojson(text, path)], path, split)
        elif is_xview or self.inventory.chosen or (is_coco and '"caption"' not in text):
            for scene in (xview if is_xview else coco).parse_scenes(text, path, self.findings):
                if self.inventory.home_of(scene.name, split) is not None or not self.need_images:
                    yield scene
                elif is_xview:
                    # As published, it labels an image that was never released.
                    self.findings.note("Labelled images that are missing, left out", scene.name)
                else:
                    self.findings.fault(str(self.inventory.missing_image(scene.name, path)))

    def _in_table(self, labels: dict[str, LabelFile], path: Path, split: str) -> Iterator[Scene]:
        """An image with no rows, in a folder of images that have some, shows no objects."""
        homes = {name: self.inventory.home_of(name, split) for name in labels}
        for name, home in homes.items():
            if home is None and self.need_images:
                self.findings.fault(str(self.inventory.missing_image(name, path)))
            else:
                yield Scene(name, None, path, labels[name])
        # A table for one split says nothing of other images that share its folder.
        for home in {home for home in homes.values() if home is not None and split in ("", home)}:
            for name in self.inventory.images[home].keys() - labels.keys():
                self.findings.note("Images with no labels, taken to show no objects", name)
                yield Scene(name, None, path, LabelFile.of())

    def _on_map(self, layers: list[vectors.Layer], path: Path, split: str) -> Iterator[Scene]:
        """A file labels the image of its own name, or else every image of its split."""
        by_split, home = self.inventory.images, self.inventory.home_of(path.stem, split)
        if home is not None:
            images = {path.stem: by_split[home][path.stem]}
        else:
            everything = {name: image for each in by_split.values() for name, image in each.items()}
            images = by_split.get(split) or everything
        if not images:
            raise InputError(f"{path} is a map layer, and needs the GeoTIFF that it labels.")
        self._map_layers.add(path)
        places = {name: read_georeference(image) for name, image in images.items()}
        for layer in layers:
            for name, labels in vectors.labels_on(layer, places, self.findings).items():
                yield Scene(name, None, path, labels)

    def _joined(self, earlier: Scene, later: Scene) -> Scene:
        """Map layers add up, unless they are one layer saved in two formats."""
        paths = {earlier.label_path, later.label_path}
        if not paths <= self._map_layers or len({path.stem for path in paths if path}) < len(paths):
            raise InputError(
                f"{earlier.label_path} and {later.label_path} both label {later.name}. "
                "Name the one to use in place of the folder, or move the other away."
            )
        parts = earlier.labels, later.labels
        labels = LabelFile.of(
            np.concatenate([part.objects.quads for part in parts]),
            [name for part in parts for name in part.names],
            np.concatenate([part.objects.difficult for part in parts]),
        )
        return replace(earlier, labels=labels)
