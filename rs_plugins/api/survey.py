"""What `predict` and `count` share: many images, some bad, and a run that may be stopped."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from rs_plugins.api.loading import PathLike, as_path, model_for, optional_path
from rs_plugins.api.stack import require_stack
from rs_plugins.errors import InputError
from rs_plugins.files.location import Location
from rs_plugins.files.outputs import Stage, locked, refuse_inputs
from rs_plugins.files.workspace import Workspace
from rs_plugins.imagery.finding import find_images
from rs_plugins.inference.batches import ProcessGroup, error_naming
from rs_plugins.inference.journal import FolderJournal
from rs_plugins.inference.model import Model
from rs_plugins.inference.options import Options
from rs_plugins.inference.probing import with_found_scale
from rs_plugins.inference.sources import SceneSource
from rs_plugins.inference.sweep import Finish, sweep
from rs_plugins.tiling.zones import Zones

ImagePaths = Sequence[PathLike] | PathLike
Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")


def takes_options(function: Function) -> Function:
    """Add the description of each shared option to a docstring, so that ``help`` shows it."""
    shared = (Options.__doc__ or "").partition("Args:")[2]
    function.__doc__ = f"{function.__doc__}\n    Keyword Args:{shared}"
    return function


class SomeImagesFailed(InputError):
    """Some images could not be run. The others were finished and written.

    Args:
        failures: The message for each image that failed, by its name.
        result: What the call would have returned for the other images.
    """

    def __init__(self, failures: dict[str, str], result: Any) -> None:
        super().__init__(failures, result)
        self.failures, self.result = failures, result

    def __str__(self) -> str:
        count = f"{len(self.failures)} of {len(self.failures) + len(self.result)} images failed"
        again = f"{count}. The same command, without --overwrite, tries only those:"
        return "\n".join([*[again] * bool(self.result), *self.failures.values()])


def process_group(launcher: str) -> ProcessGroup:
    if launcher == "none":
        return ProcessGroup()
    require_stack()
    from rs_plugins.engine.distributed import join_group

    return join_group(launcher)


class Survey(ExitStack):
    """One call's model, images and processes, and its output folder if it has one."""

    def __init__(
        self,
        model: Model | PathLike,
        images: ImagePaths,
        out: PathLike | None,
        area: PathLike | None,
        options: Options,
    ) -> None:
        super().__init__()
        self.places = list(map(Path, [images] if isinstance(images, str | Path) else images))
        self.out = optional_path(out)
        self.paths = find_images(self.places)
        self.area = None if area is None else Zones(as_path(area))
        self.group, self.model = process_group(options.launcher), model_for(model, options)
        self.workspace: Workspace | None = None
        self.failures: dict[str, str] = {}

    def sources(self, need_place: bool, mosaic: bool) -> dict[str, SceneSource]:
        """A source for each image that opens. With ``mosaic``, sheets that touch are one."""
        sources, opener = {}, self.model.opener
        for name, path in self.paths.items():
            try:
                source = opener.file(path)
                if need_place or mosaic or self.area:
                    source.placed()
                # A sheet that the model would refuse alone is refused in a mosaic too.
                source.magnification(opener.preprocessing)
                sources[name] = source
            except InputError as error:
                self.failures[name] = error_naming(error, path)
        area, opened = self.area, sources.values()
        if area and opened and not any(len(area.on(each.placed())[0]) for each in opened):
            raise InputError(
                f"{area.location.path} lies on none of the images. Check its coordinate system."
            )
        sources = opener.mosaics(sources) if mosaic and sources else sources
        return with_found_scale(self.model, self._within(sources, area), self.group)

    @staticmethod
    def _within(
        sources: Mapping[str, SceneSource], zones: Zones | None
    ) -> Mapping[str, SceneSource]:
        if not zones:
            return sources
        return {name: replace(it, area=zones.on(it.placed())[1]) for name, it in sources.items()}

    def claim(self, settings: object, files: Sequence[Path], inputs: Iterable[Location]) -> None:
        """Take the output folder, and refuse to replace files that are not this run's.

        ``settings`` tell runs apart, and ``inputs`` are what it reads besides the model and area.
        """
        if self.out:
            area = self.area.location if self.area else None
            read = [*inputs, *filter(None, [area, self.model.origin])]
            refuse_inputs(
                (self.out / it for it in files), (it for each in read for it in each.files)
            )
            places = [str(each.resolve()) for each in self.places]
            everything = self.model.identity, settings, area and area.state, places
            self.workspace = Workspace(self.out, everything, self.model.options.overwrite)
            if self.group.rank == 0:
                self.enter_context(locked(self.out))
                self.workspace.claim(files)
        # No process writes before the first has checked.
        self.group.all_gather(None)

    def run(
        self,
        sources: Mapping[str, SceneSource],
        finish: Finish[Result],
        title: str,
        within: Zones | None = None,
    ) -> dict[str, Result]:
        """``within`` limits a second pass over the same ground to those zones."""
        if within:
            sources = self._within(sources, self.area or within)
        journal = FolderJournal(self.workspace.folder) if self.workspace else None
        results, failures = sweep(
            self.model,
            sources,
            finish,
            journal=journal,
            group=self.group,
            title=title,
            watched=not within,
        )
        self.failures |= failures
        return results

    def finish(self, result: Mapping[str, Any], write_common: Callable[[Stage], None]) -> None:
        if self.workspace and self.group.rank == 0:
            if result:
                write_common(self.workspace.staged)
            if not (result and self.failures):
                self.workspace.finish()
        if self.failures:
            raise SomeImagesFailed(self.failures, result)
