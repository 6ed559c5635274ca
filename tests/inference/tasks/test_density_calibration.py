import numpy as np
import pytest

from rs_plugins.inference.tasks import density as calibration


def test_doubt_does_not_add_up_and_objects_keep_their_count():
    def density(objects):
        cells = np.full((1, 100, 100), 3e-4, np.float32)
        for each in range(objects):
            cells[0, 10:13, 10 + 20 * each : 13 + 20 * each] += 0.8 / 9
        return cells

    labelled = np.arange(40)[:, None] % 5
    counted = np.array([calibration.counts_by_floor(density(each)) for each in labelled[:, 0]])
    floors, gains = calibration.fit_floors_and_gains(counted, labelled)
    assert density(0).sum() == pytest.approx(3)
    assert calibration.cleaned(density(0), floors, gains).sum() == 0
    assert calibration.cleaned(density(4), floors, gains).sum() == pytest.approx(4, abs=0.1)
