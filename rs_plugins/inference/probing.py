"""A few windows of a run's scenes, and the scale at which a model is most confident on them."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rs_plugins.datasets.dataset import evenly
from rs_plugins.errors import InputError
from rs_plugins.geometry.objects import Objects
from rs_plugins.imagery.scene import Pixels, Scene
from rs_plugins.inference.batches import ProcessGroup
from rs_plugins.inference.familiarity import Doubt
from rs_plugins.inference.sources import SceneSource
from rs_plugins.tiling.plan import tile_windows
from rs_plugins.tiling.preprocessing import Preprocessing, Tiling

if TYPE_CHECKING:
    from rs_plugins.inference.model import Model

# In the network's pixels.
PROBE_SIDE = 640
_PROBES = 16
# Zooms are tried in steps of half an octave. One is used only if it is 1.3 to 6.5 steps from 1.
_MIN_STEPS, _MAX_STEPS = 1.3, 6.5
# The scale is taken to be right if doubtful detections, for each counted one, are no more than
# this and than in validation.
_LITTLE_DOUBT = 0.35
# Another scale is plainly better if it has so many objects, and so many times the confidence.
_MIN_OBJECTS, _MIN_GAIN = 8, 1.4
_BEST_SCORES, _PRIOR_DETECTIONS = 20, 10


class Probe(NamedTuple):
    source: SceneSource
    centre: np.ndarray

    def pixels(self, scene: Scene, settings: Preprocessing, zoom: float | None = None) -> Pixels:
        """A window round the centre, as the model would see it at that zoom."""
        source = replace(self.source, zoom=zoom or self.source.zoom)
        factors, resampling = source.magnification(settings)
        sides = np.minimum(np.ceil(np.divide(PROBE_SIDE, factors)), source.size)
        corner = (self.centre - sides / 2).clip(0, source.size - sides)
        return scene.resampled(
            np.append(corner, corner + sides).astype(int).tolist(), factors, resampling
        )


def probes_of(sources: Sequence[SceneSource], count: int) -> list[Probe]:
    """About so many places, spread over the scenes and over the wanted part of each."""
    chosen, probes = evenly([it for it in sources if not it.area or len(it.area.shapes)], count), []
    for source in chosen:
        windows = tile_windows(
            source.size, Tiling(PROBE_SIDE, 0, 2 * PROBE_SIDE), cover=source.cover
        )
        windows = windows[source.area.touches(windows)] if source.area else windows
        # Steps of the golden ratio do not fall into one column, as even steps can.
        shares = (0.5 + 0.618034 * np.arange(count // len(chosen))) % 1
        for row in np.unique((shares * len(windows)).astype(int)) if len(windows) else ():
            probes.append(Probe(source, windows[row].reshape(2, 2).mean(axis=0)))
    return probes


class _Response(NamedTuple):
    doubt: Doubt
    confidence: float
    """High where most detections have high scores, and the best of them have very high ones."""


Respond = Callable[[int], _Response]


def _response(model: "Model", found: Objects, kept: np.ndarray) -> _Response:
    doubt = Doubt.of(found, model.card)
    best = np.sort(kept)[-_BEST_SCORES:].mean() if len(kept) else 0
    # Fourth powers let a few sure detections outweigh the many weak ones of a wrong scale.
    confidence = best**4 * (kept**4).sum() / (sum(doubt) + _PRIOR_DETECTIONS)
    return _Response(doubt, max(float(confidence), 1e-6))


def _peak(respond: Respond) -> float:
    """The peak of the confidence is wide and uneven on top, so mean shift finds its middle."""
    middle: float = max((0, -2, 2), key=lambda step: respond(step).confidence)
    visited = set()
    while (step := round(middle)) not in visited and abs(step) < _MAX_STEPS:
        visited.add(step)
        near = range(step - 2, step + 3)
        middle = float(np.average(near, weights=[respond(each).confidence for each in near]))
    return middle


def _best_zoom(respond: Respond, usual_doubt: float) -> float | None:
    """None unless the confidence plainly peaks at another scale."""
    own = respond(0)
    if own.doubt.counted >= _MIN_OBJECTS and own.doubt.ratio <= min(_LITTLE_DOUBT, usual_doubt):
        return None
    if own.confidence >= max(respond(-2).confidence, respond(2).confidence):
        return None
    best = respond(round(middle := _peak(respond)))
    if not _MIN_STEPS <= abs(middle) < _MAX_STEPS or best.doubt.counted < _MIN_OBJECTS:
        return None
    # The fewer the objects, the more the gain may be chance, and the larger it must be.
    needed = _MIN_GAIN * math.exp(1.5 / math.sqrt(best.doubt.counted))
    return float(f"{2 ** (middle / 2):.2g}") if best.confidence > needed * own.confidence else None


@contextmanager
def _responses(model: "Model", sources: Sequence[SceneSource], zoom: float) -> Iterator[Respond]:
    """A step of 0 is that ``zoom``."""
    task, settings = model.task.as_detector(), model.card.preprocessing
    probes = probes_of(sources, _PROBES)
    with ExitStack() as files:
        scenes = {id(each.source): each.source for each in probes}
        opened = {}
        for key, source in scenes.items():
            with suppress(InputError):
                opened[key] = files.enter_context(source.open())
        probes = [each for each in probes if id(each.source) in opened]

        @cache
        def respond(step: int) -> _Response:
            found: list[Objects] = []
            for probe in probes:
                # A file that cannot be read is reported by the run itself.
                with suppress(InputError, MemoryError):
                    pixels = probe.pixels(
                        opened[id(probe.source)], settings, zoom * 2 ** (step / 2)
                    )
                    found += model.runner([pixels.values])
            kept = Objects.joined([replace(task, min_score=None).counted(each) for each in found])
            return _response(model, Objects.joined(found), kept.scores)

        yield respond


def favourite_zoom(model: "Model", sources: Sequence[SceneSource]) -> float | None:
    """The zoom at which a model is most confident on scenes of its own scale, for its profile.

    It need not be 1. A model of trees is surest where the scene is so small that only large crowns
    show. The search on other scenes allows for that.
    """
    with _responses(model, sources, 1) as respond:
        middle = _peak(respond)
        is_clear = respond(round(middle)).doubt.counted >= _MIN_OBJECTS
    return round(2 ** (middle / 2), 2) if is_clear else None


def with_found_scale(
    model: "Model", sources: Mapping[str, SceneSource], group: ProcessGroup
) -> dict[str, SceneSource]:
    """Give a zoom to the scenes that are plainly at another scale than the model knows.

    Only scenes whose scale does not follow from their resolution and the model's are probed. They
    are judged together, or by resolution where that is known, since one image says too little.
    """
    card, alike, zooms = model.card, dict[int | None, list[str]](), dict[str, float]()
    if (favourite := model.task.favourite_zoom) and not (
        model.options.scales or model.options.zoom
    ):
        for name, source in sources.items():
            if not (source.resolution and card.preprocessing.resolutions):
                octave = round(math.log2(source.resolution)) if source.resolution else None
                alike.setdefault(octave, []).append(name)
    for names in alike.values() if group.rank == 0 else ():
        with _responses(model, [sources[name] for name in names], favourite or 1) as respond:
            if zoom := _best_zoom(respond, (card.profile or {}).get("doubt", math.inf)):
                zooms |= dict.fromkeys(names, zoom)
                others = f" and {len(names) - 1} more" * (len(names) > 1)
                logging.getLogger(__name__).warning(
                    f"{sources[names[0]].label}{others}: the objects are at another scale than the "
                    f"model knows, so the images are resized by {zoom:g}. --zoom overrules that."
                )
    zooms = group.all_gather(zooms)[0]
    return {
        name: replace(it, zoom=zooms[name]) if name in zooms else it for name, it in sources.items()
    }
