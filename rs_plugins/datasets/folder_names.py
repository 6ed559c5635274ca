"""What a folder's name suggests. It counts only where the dataset declares nothing."""

import functools
import re
from collections.abc import Sequence

from rs_plugins.datasets.dataset import UNSPLIT

_ROLE = r"(?:images?|imgs?|labels?(?:txt|xml)?|annotations?|anns?)"
_FILLER = rf"(?:{_ROLE}r?|sets?|data|split|list|dev|challenge|\d)*"
_SPLIT = re.compile(rf"{_FILLER}(trainval|train|val|test)(?:ing|id|idation)?{_FILLER}")
_IMAGE_FOLDER = re.compile(r"(?:all|jpeg|train_?|val_?|test_?)?(?:images|imgr?)(?:[-_]\w+)?")
# Where an image has several label files, the first of these folders wins.
_LABEL_FOLDERS = (
    "labeltxt$",
    "labeltxt-v|annfiles$",
    "oriented",
    "(train|val|test)?_?label(s|xml|r)?$|ground.?truth$",
    "annotations?$",
)
NO_LABEL_FOLDER = len(_LABEL_FOLDERS)


@functools.lru_cache(1 << 12)
def split_named(name: str) -> str:
    """For a name that says nothing else, such as ``Train_Set`` or ``val2017``."""
    found = _SPLIT.fullmatch(re.sub(r"[\W_]", "", name.lower())[:40])
    return found[1] if found else UNSPLIT


def split_within(name: str) -> str:
    """By any of its words, such as in ``instances_val2017``."""
    words = re.split(r"[\W_]+", re.sub(r"(?i)train[\W_]val(?![a-z])", "trainval", name))
    return next(filter(None, map(split_named, reversed(words))), UNSPLIT)


def holds_images(folders: Sequence[str]) -> bool:
    return any(map(_IMAGE_FOLDER.fullmatch, folders))


def label_rank(folders: Sequence[str], version: str | None) -> int:
    """How surely these folders hold the labels; less is surer. ``version`` is DOTA's, if asked."""
    if version and any(version in name for name in folders[1:] or folders):
        return -1
    fits = (any(re.match(pattern, name) for name in folders) for pattern in _LABEL_FOLDERS)
    return [*fits, True].index(True)


def without_role(name: str) -> str:
    """What ``trainimgr`` and ``trainlabelr`` have in common."""
    return re.sub(_ROLE, "", name)
