"""Which images are related, so that a score on one says too much about training on the other."""

import enum
import re
from collections.abc import Hashable, Sequence
from functools import cache, cached_property
from itertools import pairwise

import numpy as np
import shapely

from rs_plugins.datasets import folder_names, keypoints, similarity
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
        """``(2, K)`` pairs of rows, from ``first`` and from ``second``.

        Each related image of ``first`` is in at least one pair, but not with all of its partners.
        """
        match relation:
            case Relation.COPY:
                return _same_key([each and each.digest for each in self.infos], first, second)
            case Relation.SOURCE:
                return _same_key(self._sources, first, second)
            case Relation.FOOTPRINT:
                return self._overlapping(first, second)
            case Relation.PIXELS:
                frames = np.hstack([self._shifted, self._matched])
                frames = np.hstack([frames, frames[::-1]])
                frames = frames[:, np.isin(frames[0], first) & np.isin(frames[1], second)]
                return np.hstack([frames, self._near_duplicates.pairs(first, second)])
            case Relation.SERIES:
                return _same_key(self._series.tolist(), first, second)

    def groups(self, with_neighbours: bool = False) -> np.ndarray:
        """Each image's group. ``with_neighbours`` also joins images that lie near each other."""
        links = [self.pairs(each, self.rows, self.rows) for each in Relation]
        if with_neighbours:
            rows, shapes = self.ground_of(self.rows)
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

    def ground_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A row and an outline for each set of those images whose footprints nearly coincide.

        Comparing all the passes over one site with each other would take quadratic time.
        """
        rows = rows[~shapely.is_missing(self.footprints[rows])]
        shapes = self.footprints[rows]
        corners = shapely.get_coordinates(shapes).reshape(-1, 10)
        # A power of two near a quarter of the footprint's side.
        steps = np.exp2(np.log2(shapely.area(shapes) / shapely.length(shapes)).round())[:, None]
        keys = np.hstack([steps, corners // steps])
        _, firsts, owners = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        order = np.argsort(owners := owners.ravel())
        together = shapely.multipolygons(shapes[order], indices=owners[order])
        return rows[firsts], shapely.convex_hull(together) if len(rows) else shapes

    def _overlapping(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        shapes, (others, outlines) = self.footprints[first], self.ground_of(second)
        ours, theirs = shapely.STRtree(outlines).query(shapes)
        shared = shapely.area(shapes[ours] & outlines[theirs])
        smaller = np.minimum(shapely.area(shapes)[ours], shapely.area(outlines)[theirs])
        return np.stack([first[ours], others[theirs]])[:, shared > _MIN_OVERLAP * smaller]

    @cached_property
    def _near_duplicates(self) -> similarity.NearDuplicates:
        textures = [each.texture if each else np.empty(0) for each in self.infos]
        return similarity.NearDuplicates(textures, [it.size if it else (1, 1) for it in self.infos])

    @cached_property
    def _shifted(self) -> np.ndarray:
        """``(2, K)``: images that are neighbours by name, and overlap though no map says so."""
        plain = {row: info for row, info in enumerate(self.infos) if info and not info.place}
        paths = {row: self.scenes[row].image_path for row in plain}
        names = {row: natural_order(path.name) for row, path in paths.items()}

        @cache
        def overlap(a: int, b: int) -> bool:
            return plain[a].size == plain[b].size and similarity.overlap_when_shifted(
                plain[a].texture, plain[b].texture
            )

        by_name = sorted(plain, key=names.__getitem__)
        by_folder = sorted(by_name, key=lambda row: str(paths[row].parent))
        # In a grid named as `tile_3_4`, the tiles of a column share their last number.
        by_column = sorted(by_name, key=lambda row: names[row][-2:])
        candidates = {*pairwise(by_name), *pairwise(by_folder), *pairwise(by_column)}
        # In a grid that is numbered straight through, each run of overlapping tiles is a row.
        ends = [at + 1 for at, pair in enumerate(pairwise(by_folder)) if not overlap(*pair)]
        for above, below in pairwise(np.split(by_folder, ends)):
            candidates.update(zip(above.tolist(), below.tolist(), strict=False))
        return np.array([pair for pair in candidates if overlap(*pair)], int).reshape(-1, 2).T

    @cached_property
    def _matched(self) -> np.ndarray:
        """``(2, K)``: images of any names whose keypoints show common ground."""
        plain = [
            (row, it.keypoints, it.texture)
            for row, it in enumerate(self.infos)
            if it and it.keypoints
        ]
        pairs = [
            (plain[a][0], plain[b][0])
            for a, b in keypoints.candidates([each[1] for each in plain])
            if keypoints.share_ground([plain[a][1], plain[b][1]], [plain[a][2], plain[b][2]])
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
    # Frames that name no video, and are in different splits, may come from different videos.
    folders = scene.image.parent.parts
    return frame[1], *(it for it in folders if not (frame[1] and folder_names.split_named(it)))
