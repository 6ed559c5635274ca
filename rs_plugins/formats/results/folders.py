"""A folder of detections, in whichever of the leaderboard formats it is."""

from pathlib import Path

from rs_plugins.errors import InputError
from rs_plugins.formats.results import xview
from rs_plugins.formats.results.detections import Detections, read_detections, task_files


def has_leaderboard_files(folder: Path) -> bool:
    return folder.is_dir() and bool(task_files(folder) or xview.detection_files(folder))


def read_folder(folder: Path, task: int | None = None) -> tuple[Detections, int]:
    """The detections, and the DOTA task that their boxes are for.

    Task 1's files are preferred, and serve for Task 2 where it has none.
    """
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name the one that holds the detection files.")
    files = task_files(folder)
    for each in {None: (1, 2), 1: (1,), 2: (2, 1)}[task]:
        if each in files:
            return read_detections(files[each], each), each
    if task != 1 and (by_image := xview.detection_files(folder)):
        return xview.read_detections(by_image), 2
    raise InputError(
        f"{folder} holds no Task{task or 1}_<class>.txt files. `rs-plugins predict` writes them."
    )
