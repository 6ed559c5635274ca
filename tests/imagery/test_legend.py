import numpy as np

from rs_plugins.imagery.legend import LegendEntry, with_legend

GROUND = np.full((200, 400, 3), 90, np.uint8)


def test_the_scale_bar_has_a_round_length():
    """A quarter of the width is 30 m, so the bar is 20 m."""
    row = with_legend(GROUND, [], 0.3)[200 - 13, :, 0] == 255
    assert abs(np.diff(np.flatnonzero(np.diff(row))[:2]) - 20 / 0.3) <= 1


def test_names_in_any_script_are_told_apart():
    first, second = (with_legend(GROUND, [LegendEntry(it, 1, None)]) for it in ("货船", "飞机"))
    assert not np.array_equal(first, second)
