import torch

from rs_plugins.models.common import task_aligned
from rs_plugins.models.common.detections import CellGrid

STRIDES = 4, 8, 16


def assigned(boxes):
    """The targets for a head in which every cell predicts a 9 x 3 box on its own centre."""
    grid = CellGrid([(64 // each,) * 2 for each in STRIDES], STRIDES, "cpu")
    zeros = torch.zeros(len(boxes), dtype=torch.long)

    def decode(_, centres, strides):
        return torch.cat([centres, torch.tensor([9, 3, 0]).expand(len(centres), 3)], dim=1)

    truths = task_aligned.GroundTruth(torch.tensor(boxes), zeros, zeros)
    return grid, task_aligned.assign_targets(grid, truths, torch.zeros(len(grid), 1), decode)


def test_each_car_in_a_row_has_its_own_nearest_cell():
    centres = [[30.0, 10.0 + 4 * row] for row in range(8)]
    grid, targets = assigned([[*centre, 9, 3, 0] for centre in centres])
    best = targets.cells[targets.weights == 1]
    assert grid.locate(best)[0].tolist() == centres
    assert targets.scores.max() == 1
    used = targets.cells[targets.weights > 0]
    assert torch.isin(used, best).sum() == len(best)


def test_an_ignored_object_is_not_background():
    grid, targets = assigned([[10.0, 10, 9, 3, 0]])
    zero = torch.zeros(1, dtype=torch.long)
    ignored = task_aligned.GroundTruth(torch.tensor([[42.0, 42, 9, 3, 0]]), zero, zero)
    logits = torch.zeros(len(grid), 1, requires_grad=True)
    task_aligned.quality_focal_loss(logits, grid, targets, ignored).backward()
    finest = logits.grad[: 16 * 16].view(16, 16)
    assert finest[10, 10] == 0 and finest[2, 2] < 0 < finest[6, 6]
