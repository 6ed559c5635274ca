"""Which images are related, so that a score on one says too much about training on the other."""

import enum
import re
from collections.abc import Hashable, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
import shapely

from rs_plugins.datasets import folder_names, similarity
from rs_plugins.datasets.dataset import ImageInfos
from rs_plugins.formats.labels.dota import tile_of
from rs_plugins.formats.labels.record import LabelledImage
from rs_plugins.geometry.overlap import connected_groups

_ROBOFLOW_COPY = re.compile(r"(.+)\.rf\.[0-9a-z]{20,}", re.IGNORECASE)
# The part of a frame's name that names its video, as in `quay_mp4-0012` or `quay_frame_12`.
_FRAME = re.compile(r"(?i)(.*?)(?:[\W_](?:mp4|mov|avi|mkv|webm)|fra?me?s?)[\W_]*t?[\W_]?\d")
# Photographs of one camera belong to one flight while they follow each other within these seconds.
_FLIGHT_PAUSE = 120
# Footprints overlap if they share this much of the smaller one.
_MIN_OVERLAP = 0.01
# Georeferenced images are neighbours within this many of their own sides.
_NEIGHBOURHOOD = 2


class Relation(enum.Enum):
    """From the most certain to the least. Each value completes "Training images that ..."."""

    COPY = "are also in"
    SOURCE = "are tiles or copies of a scene in"
    FOOTPRINT = "overlap the ground of"
    PIXELS = "show the same ground as"
    SERIES = "are of a video or a flight in"


def source_of(scene: LabelledImage) -> str:
    """The name of the image that a splitter's tile, or one of Roboflow's copies, was made from."""
    copy = _ROBOFLOW_COPY.fullmatch(scene.name)
    return tile_of(copy[1] if copy else scene.name).scene


def natural_order(name: object) -> list[str]:
    """A sort key by which ``frame9`` comes before ``frame10``."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", str(name))]


def _same_key(keys: Sequence[Hashable], first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """``(2, K)``: each of ``first`` with one of ``second`` that has its key, if it has one."""
    owners = {keys[row]: row for row in second.tolist() if keys[row] is not None}
    pairs = [(row, owners[keys[row]]) for row in first.tolist() if keys[row] in owners]
    return np.array(pairs, int).reshape(-1, 2).T


class RelatedImages:
    """Images go by their rows in ``scenes``. Without ``infos``, only their names relate them."""

    def __init__(self, scenes: Sequence[LabelledImage], infos: ImageInfos) -> None:
        self.scenes, self.infos = scenes, [infos.get(each.image) for each in scenes]
        self.rows = np.arange(len(scenes))

    def pairs(self, relation: Relation, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """``(2, K)``: those of ``first`` that are related to any of ``second``, each with some."""
        match relation:
            case Relation.COPY:
                return _same_key([each and each.digest for each in self.infos], first, second)
            case Relation.SOURCE:
                return _same_key(self._sources, first, second)
            case Relation.FOOTPRINT:
                return self._overlapping(first, second)
            case Relation.PIXELS:
                frames = np.hstack([self._shifted, self._shifted[::-1]])
                frames = frames[:, np.isin(frames[0], first) & np.isin(frames[1], second)]
                return np.hstack([frames, self._near_duplicates.pairs(first, second)])
            case Relation.SERIES:
                return _same_key(self._series.tolist(), first, second)

    def groups(self, with_neighbours: bool = False) -> np.ndarray:
        """Each image's group. ``with_neighbours`` also joins images that lie near each other."""
        links = [self.pairs(each, self.rows, self.rows) for each in Relation]
        if with_neighbours:
            rows = self._distinct_footprints(self.rows)
            shapes = self.footprints[rows]
            reach = _NEIGHBOURHOOD * np.sqrt(shapely.area(shapes))
            links.append(rows[shapely.STRtree(shapes).query(shapes, "dwithin", reach)])
        return connected_groups(len(self.rows), *np.hstack(links))

    @cached_property
    def _sources(self) -> list[str | None]:
        # Two whole images may have one name and show different things.
        sources = list(map(source_of, self.scenes))
        derived = {it for it, scene in zip(sources, self.scenes, strict=True) if it != scene.name}
        return [each if each in derived else None for each in sources]

    @cached_property
    def footprints(self) -> np.ndarray:
        """In degrees, or None for an image with no georeferencing."""
        shapes = np.full(len(self.rows), None)
        for row, info in enumerate(self.infos):
            if info and info.place:
                corners = info.place.to_degrees(
                    np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * info.size
                )
                corners[:, 0] = np.unwrap(corners[:, 0], period=360)
                shapes[row] = shapely.Polygon(corners) if np.isfinite(corners).all() else None
        return shapes

    @cached_property
    def _footprint_keys(self) -> list[bytes | None]:
        return shapely.to_wkb(self.footprints).tolist()

    def _distinct_footprints(self, rows: np.ndarray) -> np.ndarray:
        """One of the rows for each footprint. Comparing all that share one would be quadratic."""
        return np.unique(_same_key(self._footprint_keys, rows, rows)[1])

    def _overlapping(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        shapes, others = self.footprints, self._distinct_footprints(second)
        ours, theirs = shapely.STRtree(shapes[others]).query(shapes[first])
        pairs = np.stack([first[ours], others[theirs]])
        shared = shapely.area(shapes[pairs[0]] & shapes[pairs[1]])
        return pairs[:, shared > _MIN_OVERLAP * shapely.area(shapes[pairs]).min(axis=0)]

    @cached_property
    def _near_duplicates(self) -> similarity.NearDuplicates:
        textures = [each.texture if each else np.empty(0) for each in self.infos]
        return similarity.NearDuplicates(textures, [it.size if it else (1, 1) for it in self.infos])

    @cached_property
    def _shifted(self) -> np.ndarray:
        """``(2, K)``: images that follow each other by name, and overlap though no map says so."""
        plain = {row: info for row, info in enumerate(self.infos) if info and not info.place}
        by_name = sorted(plain, key=lambda row: natural_order(self.scenes[row].image_path.name))
        by_folder = sorted(by_name, key=lambda row: str(self.scenes[row].image_path.parent))
        pairs = [
            (a, b)
            for a, b in {*pairwise(by_name), *pairwise(by_folder)}
            if plain[a].size == plain[b].size
            and similarity.overlap_when_shifted(plain[a].texture, plain[b].texture)
        ]
        return np.array(pairs, int).reshape(-1, 2).T

    @cached_property
    def _series(self) -> np.ndarray:
        """A number for each video or flight, found from names, EXIF times and pixels."""
        videos = _same_key(list(map(_video_of, self.scenes)), self.rows, self.rows)
        taken = sorted((it.taken, row) for row, it in enumerate(self.infos) if it and it.taken)
        flights = [
            (first, second)
            for (a, first), (b, second) in pairwise(taken)
            if a.camera == b.camera and b.seconds - a.seconds <= _FLIGHT_PAUSE
        ]
        links = videos, np.array(flights, int).reshape(-1, 2).T, self._shifted
        return connected_groups(len(self.rows), *np.hstack(links))


def _video_of(scene: LabelledImage) -> Hashable:
    if not (scene.image and (frame := _FRAME.match(scene.image.stem))):
        return None
    # A named video may have been dealt into the splits. Bare frames of two splits may be of two.
    folders = scene.image.parent.parts
    return frame[1], *(it for it in folders if not (frame[1] and folder_names.split_named(it)))
