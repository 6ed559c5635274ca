"""Rotated IoU beside torchvision's, which has it from 0.29. Needs nothing of OpenMMLab."""

import sys
from functools import partial

import torch
import torchvision

from rs_plugins import ops
from scripts.bench import workloads as w
from scripts.bench.timing import Table


def main() -> None:
    print(f"torch {torch.__version__}, torchvision {torchvision.__version__}\n")
    table = Table()
    for work, (a, b) in w.iou_jobs(w.scattered(536, 1024)).items():
        if not (peers := w.torchvision_rotated_iou(a, b)):
            sys.exit("This torchvision has no rotated IoU.")
        table.compare(work, partial(ops.box_iou_rotated, a, b), peers, w.differing_overlaps)
    table.finish()


if __name__ == "__main__":
    main()
