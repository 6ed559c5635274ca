"""Seeded shapes, and answers worked out without the code under test."""

import math

import pytest
import torch


def uniform(count, low, high):
    return low + (high - low) * torch.rand(count, dtype=torch.float64)


def random_boxes(count, span=100.0, sides=(2.0, 40.0)):
    columns = [uniform(count, 0, span), uniform(count, 0, span), uniform(count, *sides)]
    return torch.stack([*columns, uniform(count, *sides), uniform(count, -math.pi, math.pi)], 1)


def corners(boxes):
    x, y, w, h, angle = boxes.double().unbind(-1)
    points = []
    for along, across in ((-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)):
        points.append(x + along * w * angle.cos() - across * h * angle.sin())
        points.append(y + along * w * angle.sin() + across * h * angle.cos())
    return torch.stack(points, -1)


def shapely_overlap(first, second, mode="iou"):
    """Row-by-row overlap of quadrilaterals; one that crosses itself is read as its hull."""
    shapely = pytest.importorskip("shapely")
    origin = first.double().cpu()[:, None, :2]
    shapes = []
    for quads in (first, second):
        polygons = shapely.polygons((quads.double().cpu().view(-1, 4, 2) - origin).numpy())
        crossed = ~shapely.is_valid(polygons)
        polygons[crossed] = shapely.convex_hull(polygons[crossed])
        shapes.append(polygons)
    shared = shapely.area(shapely.intersection(*shapes))
    whole = shapely.area(shapes[0])
    if mode == "iou":
        whole = whole + shapely.area(shapes[1]) - shared
    return torch.from_numpy(shared / whole.clip(min=1e-300))


def shapely_box_overlap(first, second, mode="iou"):
    # Moved to the origin first, where corners are exact enough for very thin boxes.
    first, second = first.double().cpu().clone(), second.double().cpu().clone()
    second[:, :2] -= first[:, :2]
    first[:, :2] = 0
    return shapely_overlap(corners(first), corners(second), mode)


def assert_near(actual, expected, tolerance):
    expected = torch.as_tensor(expected, dtype=torch.float64).cpu()
    torch.testing.assert_close(actual.detach().double().cpu(), expected, atol=tolerance, rtol=0)
