import numpy as np
import pytest
import scipy.ndimage
import scipy.stats
from hypothesis import example, given
from hypothesis import strategies as st

from support import reference
from voxmill._features.prior import PriorFeature

EXACT = PriorFeature(extra_outcome=True)
INTERPOLATED = PriorFeature(form="interpolated", extra_outcome=True)


def scipy_exact(frames, tokens, trials):
    t = np.arange(1, frames + 1)[:, None]
    return scipy.stats.betabinom.pmf(np.arange(tokens), trials, t, frames + 1 - t)


def scipy_interpolated(frames, tokens):
    height, width = 100 * max(1, round((frames + 1) / 100)), 20 * max(1, round((tokens + 1) / 20))
    table = scipy_exact(width, height, height).T
    return scipy.ndimage.zoom(table, (frames / height, tokens / width), order=1)


def test_every_reference_prior_matches():
    cases = reference("priors.npz")
    assert len(cases) == 10
    for key, expected in cases.items():
        feature = EXACT if key.startswith("exact") else INTERPOLATED
        for dtype, error in [("float64", 1e-9), ("float32", 1e-7)]:
            found = feature.derive_one(expected.shape, dtype)
            np.testing.assert_allclose(found, expected, rtol=0, atol=error)


@given(st.integers(1, 400), st.integers(1, 120))
@example(3000, 600)  # the far tails underflow
def test_the_exact_prior_is_scipys(frames, tokens):
    for feature, trials in [(EXACT, tokens), (PriorFeature(), tokens - 1)]:
        found = feature.derive_one((frames, tokens), "float64")
        np.testing.assert_allclose(found, scipy_exact(frames, tokens, trials), rtol=0, atol=1e-9)


@given(st.lists(st.tuples(st.integers(1, 400), st.integers(1, 90)), min_size=1, max_size=4))
def test_a_batch_of_interpolated_priors_is_scipys_zoom_with_zeros_around(sizes):
    frames, tokens = np.array(sizes).T
    memory = np.full(len(sizes) * frames.max() * tokens.max() + 32, np.nan)
    out = memory[:-32].reshape(len(sizes), frames.max(), tokens.max())
    INTERPOLATED.derive([frames, tokens], out)
    expected = np.zeros(out.shape)
    for matrix, size in zip(expected, sizes, strict=True):
        matrix[: size[0], : size[1]] = scipy_interpolated(*size)
    np.testing.assert_allclose(out, expected, rtol=0, atol=1e-9)
    assert np.isnan(memory[-32:]).all()


def test_fastpitchs_quirks_are_kept():
    """Defects 2, 3 and 4, which its checkpoints were trained on."""
    assert INTERPOLATED.derive_one((164, 30), "float64")[80].sum() < 0.3
    assert not INTERPOLATED.derive_one((75, 12), "float64")[-1].any()
    assert not INTERPOLATED.derive_one((60, 52), "float64")[:, -1].any()
    assert EXACT.derive_one((164, 30), "float64")[-1].sum() == pytest.approx(30 / 194)
    np.testing.assert_allclose(PriorFeature().derive_one((164, 30), "float64").sum(axis=1), 1)
