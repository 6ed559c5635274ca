"""Guessing splits and roles from the names of folders, where a dataset declares nothing."""

import functools
import re
from collections.abc import Sequence

from rs_plugins.datasets.dataset import UNSPLIT

_ROLE = r"(?:images?|imgs?|labels?(?:txt|xml)?|annotations?|anns?)"
_OTHER_WORDS = rf"(?:{_ROLE}r?|sets?|data|split|list|dev|challenge|\d)*"
_SPLIT = re.compile(rf"{_OTHER_WORDS}(trainval|train|val|test)(?:ing|id|idation)?{_OTHER_WORDS}")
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
    """The split that a whole name stands for, such as ``Train_Set`` or ``val2017``."""
    found = _SPLIT.fullmatch(re.sub(r"[\W_]", "", name.lower())[:40])
    return found[1] if found else UNSPLIT


def split_within(name: str) -> str:
    """The split that any word of a name stands for, such as in ``instances_val2017``."""
    words = re.split(r"[\W_]+", re.sub(r"(?i)train[\W_]val(?![a-z])", "trainval", name))
    return next(filter(None, map(split_named, reversed(words))), UNSPLIT)


def holds_images(folders: Sequence[str]) -> bool:
    return any(map(_IMAGE_FOLDER.fullmatch, folders))


def label_rank(folders: Sequence[str], version: str | None) -> int:
    """Rank folders as a source of labels; the lowest wins. ``version`` is a version of DOTA."""
    if version and any(version in name for name in folders[1:] or folders):
        return -1
    fits = (any(re.match(pattern, name) for name in folders) for pattern in _LABEL_FOLDERS)
    return [*fits, True].index(True)


def without_role(name: str) -> str:
    """Remove words such as "img" and "label", so that ``trainimgr`` equals ``trainlabelr``."""
    return re.sub(_ROLE, "", name)
