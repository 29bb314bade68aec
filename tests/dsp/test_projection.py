"""The product of frames with a matrix."""

import numpy as np
import pytest

from voxmill.dsp._projection import Projection


@pytest.mark.parametrize("seed", range(20))
def test_it_is_numpys_product_for_any_shape_and_layout(seed):
    random = np.random.default_rng(seed)
    count, inputs, outputs = random.integers([0, 1, 1], [6, 70, 130])
    frames = random.normal(size=(count, inputs + 2))[:, :inputs]
    matrix = random.normal(size=(outputs, inputs)).T
    np.testing.assert_allclose(Projection(matrix)(frames), frames @ matrix, atol=1e-4)


def test_frames_of_another_width_are_refused():
    with pytest.raises(ValueError, match="do not have 3 columns"):
        Projection(np.ones((3, 2)))(np.ones((5, 4)))
