import numpy as np
import shapely
import torch
from mmrotate.structures import QuadriBoxes

from rs_plugins.engine.data.copy_paste import PasteObjects


def test_a_pasted_label_lies_on_its_pixels_and_covers_no_other():
    image = np.zeros((96, 96, 3), np.uint8)
    image[10:16, 20:40] = 200
    view = dict(
        img=image,
        gt_bboxes=QuadriBoxes(torch.tensor([[20.0, 10, 40, 10, 40, 16, 20, 16]])),
        gt_bboxes_labels=np.array([2]),
        gt_ignore_flags=np.array([False]),
    )
    pasted = PasteObjects(tries=20)(view)
    shapes = shapely.polygons(pasted["gt_bboxes"].numpy().reshape(-1, 4, 2))
    assert pasted["gt_bboxes_labels"].tolist() == [2] * len(shapes) and len(shapes) > 4
    y, x = np.mgrid[:96, :96] + 0.5
    covered = sum(shapely.contains_xy(shape, x, y).astype(int) for shape in shapes)
    assert np.array_equal(200 * covered, pasted["img"][..., 0]) and image.sum() == 200 * 360
