"""What `predict` and `count` share: many images, some bad, and a run that may be stopped."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rs_plugins.api.loading import PathLike, load_model
from rs_plugins.api.stack import load
from rs_plugins.errors import InputError
from rs_plugins.files.workspace import Workspace
from rs_plugins.imagery.finding import find_images
from rs_plugins.inference.journal import FolderJournal, Journal
from rs_plugins.inference.model import Model
from rs_plugins.inference.running import Team
from rs_plugins.inference.sources import Opener, Source
from rs_plugins.inference.sweep import Request
from rs_plugins.scenes.regions import Region
from rs_plugins.scenes.zones import Zones

Images = Sequence[PathLike] | PathLike


class SomeImagesFailed(InputError):
    """The other images were finished and written, and are in ``result``."""

    def __init__(self, failures: dict[str, str], result: Any) -> None:
        count = f"{len(failures)} of {len(failures) + len(result)} images failed"
        again = f"{count}. The same command will try only those again:"
        super().__init__("\n".join([*[again] * bool(result), *failures.values()]))
        self.failures, self.result = failures, result


class Run:
    """One call's images, its processes, and its output folder if it has one."""

    def __init__(
        self,
        images: Images,
        out: PathLike | None,
        own_folders: Iterable[str],
        area: PathLike | None,
        launcher: str,
    ) -> None:
        self.places = list(map(Path, [images] if isinstance(images, str | Path) else images))
        self.out = None if out is None else Path(out)
        excluded = [self.out / each for each in own_folders] if self.out else []
        self.paths = find_images(self.places, excluded)
        self.area = Zones(Path(area)) if area else None
        self.team: Team = (
            Team() if launcher == "none" else load("engine.processes").join_group(launcher)
        )
        self.workspace: Workspace | None = None
        self.failures: dict[str, str] = {}

    def sources(
        self, opener: Opener, checked: Callable[[Source], object], mosaic: bool
    ) -> dict[str, Source]:
        """Of the images that open. With ``mosaic``, sheets that touch are one."""
        sources = {}
        for name, path in self.paths.items():
            try:
                checked(source := opener.file(path))
                sources[name] = source
                if mosaic or self.area:
                    source.placed()
            except InputError as error:
                sources.pop(name, None)
                self.failures[name] = str(error)
        if (
            self.area
            and sources
            and not any(len(self.area.on(each.placed())[0]) for each in sources.values())
        ):
            raise InputError(
                f"{self.area.identity[0]} lies on none of the images. Check its coordinate system."
            )
        if mosaic and sources:
            return {name: source for name, (source, _) in opener.mosaics(sources).items()}
        return sources

    def claim(self, settings: object, files: Iterable[Path], overwrite: bool) -> None:
        if self.out:
            area = self.area and self.area.identity
            everything = settings, area, [str(place.resolve()) for place in self.places]
            self.workspace = Workspace(self.out, everything, overwrite)
            self.workspace.claim(files, recorded=self.team.rank == 0)
        # No process writes before all have looked.
        self.team.gathered(None)

    def request(self, title: str, within: Zones | None = None, **options: Any) -> Request:
        zones = self.area or within

        def area(source: Source) -> Region | None:
            return zones.on(source.placed())[1] if zones else None

        journal = FolderJournal(self.workspace.folder) if self.workspace else Journal()
        return Request(area=area, journal=journal, team=self.team, title=title, **options)

    def finish(self, result: Mapping[str, Any], write_all: Callable[[Workspace], None]) -> None:
        if self.workspace and self.team.rank == 0:
            if result:
                write_all(self.workspace)
            if not (result and self.failures):
                self.workspace.finish()
        if self.failures:
            raise SomeImagesFailed(self.failures, result)


def model_for(
    model: Model | PathLike,
    config: PathLike | None,
    device: str | None,
    size: int | None,
    overlap: int | None,
) -> Model:
    loaded = model if isinstance(model, Model) else load_model(model, config, device)
    return loaded.with_tiles(size, overlap)
