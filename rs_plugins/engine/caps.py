"""Stock test configs cap the detections in an image. A crowded tile must not be cut off there."""

import logging
from typing import Any

from mmengine.config import ConfigDict
from torch import nn

from rs_plugins.formats.objects import Objects

MAX_PROPOSALS = 64_000
_CAPS = ("nms_pre", "max_per_img")
_NO_CAP = 2**31 - 1
# Before NMS, one object takes about this many of a proposal network's places.
_PROPOSALS_AN_OBJECT = 10
_CONFIDENT = 0.3


def _caps_in(settings: dict[str, Any]) -> list[str]:
    return [key for key in _CAPS if (settings.get(key) or 0) > 0]


class Caps:
    """Removes the caps that a score threshold makes needless, and widens the others on demand."""

    def __init__(self, model: nn.Module) -> None:
        self._proposers: list[Any] = []
        self._fixed: int | None = None
        for name, module in model.named_modules():
            head: Any = module
            settings = getattr(head, "test_cfg", None)
            if not name or not isinstance(settings, dict) or not (caps := _caps_in(settings)):
                continue
            if "nms" not in settings:
                # A head with a set number of queries or peaks.
                self._fixed = min(settings[key] for key in caps)
            elif name.endswith("rpn_head") or not settings.get("score_thr"):
                self._proposers.append(head)
            else:
                head.test_cfg = ConfigDict({**settings, **dict.fromkeys(caps, _NO_CAP)})
        self._usual = [head.test_cfg for head in self._proposers]

    def widen_for(self, found: Objects) -> bool:
        """Raise the caps if ``found`` may have been cut off by them. If so, detect again."""
        confident = int((found.scores >= _CONFIDENT).sum())
        cap = min(
            (head.test_cfg[key] for head in self._proposers for key in _caps_in(head.test_cfg)),
            default=_NO_CAP,
        )
        crowded = confident * _PROPOSALS_AN_OBJECT > cap
        if crowded and cap * 4 <= MAX_PROPOSALS:
            for head in self._proposers:
                wider = {key: head.test_cfg[key] * 4 for key in _caps_in(head.test_cfg)}
                head.test_cfg = ConfigDict({**head.test_cfg, **wider})
            return True
        if crowded or (self._fixed and (found.scores >= 0.05).sum() >= self._fixed):
            logging.getLogger(__name__).warning(
                f"A tile reached this model's limit of {self._fixed or cap} boxes, so objects may "
                "be missing. Use a smaller --tile-size."
            )
        return False

    def restore(self) -> None:
        """So that a tile's result does not depend on the tiles before it."""
        for head, settings in zip(self._proposers, self._usual, strict=True):
            head.test_cfg = settings
