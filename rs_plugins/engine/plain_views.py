"""Ending a run on views that look as a scene does at prediction."""

import copy
from collections.abc import Iterator
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import IterBasedTrainLoop

from rs_plugins.engine.configs import nested_dicts, parts_in, type_of
from rs_plugins.errors import InputError

_MOST_ON_OBJECTS = 0.5


class PlainViewsHook(Hook):
    """The last views are not turned, mirrored or pasted on, and more of them show bare ground.

    Turned views hide all that has a direction: shadows, a radar's side lobes, and labels that
    lie to one side of their objects. Pasted objects hide where objects belong.

    Args:
        share: Of the run. Training by epochs takes the nearest number of whole ones.
    """

    # Before the hook that tells the sampler its epoch.
    priority = "ABOVE_NORMAL"

    def __init__(self, share: float = 0.25) -> None:
        if not 0 <= share <= 1:
            raise InputError(f"PlainViewsHook needs a share from 0 to 1, not {share}.")
        self.share, self.is_plain = share, False

    def before_train_epoch(self, runner: Any) -> None:
        loop = runner.train_loop
        if isinstance(loop, IterBasedTrainLoop):
            loop.dataloader_iterator = self._batches(runner, loop.dataloader_iterator)
        elif not self.is_plain and loop.epoch >= round((1 - self.share) * loop.max_epochs):
            self._make_plain(runner)

    def _batches(self, runner: Any, batches: Any) -> Iterator[Any]:
        # Counted by batch, since a resumed run draws the earlier ones again.
        for _ in range(round((1 - self.share) * runner.max_iters)):
            yield next(batches)
        self._make_plain(runner)
        batches = type(batches)(runner.train_dataloader)
        yield from batches

    def _make_plain(self, runner: Any) -> None:
        """By a new loader, since workers hold copies of the old one's pipeline."""
        loader, self.is_plain = copy.deepcopy(runner.cfg.train_dataloader), True
        for part in nested_dicts(loader):
            if steps := part.get("pipeline"):
                part["pipeline"] = [each for each in steps if type_of(each) != "PasteObjects"]
        for view in parts_in(loader, "RandomView"):
            view.update(flip_prob=0, any_angle_prob=0, tilt_prob=0, quarter_turns=False)
            view["object_prob"] = min(view.get("object_prob", 0), _MOST_ON_OBJECTS)
        by_rank = runner.cfg.get("randomness", {}).get("diff_rank_seed", False)
        runner.train_loop.dataloader = runner.build_dataloader(loader, runner.seed, by_rank)
