import numpy as np
import pytest
import scipy.ndimage
import scipy.stats
from hypothesis import example, given
from hypothesis import strategies as st

from support import assert_close, reference
from voxmill._features.derived import PriorFeature
from voxmill.dsp._alignment import forced_mask, guided_attention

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
    """Its checkpoints were trained on rows that do not sum to 1, and last rows or columns of 0."""
    assert INTERPOLATED.derive_one((164, 30), "float64")[80].sum() < 0.3
    assert not INTERPOLATED.derive_one((75, 12), "float64")[-1].any()
    assert not INTERPOLATED.derive_one((60, 52), "float64")[:, -1].any()
    assert EXACT.derive_one((164, 30), "float64")[-1].sum() == pytest.approx(30 / 194)
    np.testing.assert_allclose(PriorFeature().derive_one((164, 30), "float64").sum(axis=1), 1)


@given(st.lists(st.tuples(st.integers(1, 70), st.integers(1, 40)), min_size=1), st.floats(0.005, 3))
def test_guided_attention_follows_its_formula(sizes, width):
    rows, columns = np.transpose(sizes)
    out = np.full((len(sizes), rows.max() + 1, columns.max() + 2), np.nan, np.float32)
    guided_attention(rows, columns, out, width=width, pad=-1)
    for found, (height, breadth) in zip(out, sizes, strict=True):
        expected = np.full(found.shape, -1, np.float32)
        gap = np.arange(height)[:, None] / height - np.arange(breadth) / breadth
        expected[:height, :breadth] = 1 - np.exp(-(gap**2) / (2 * width**2))
        assert_close(found, expected, 3e-7)


@given(
    st.lists(st.integers(0, 6), min_size=1, max_size=30).filter(any),
    st.integers(1, 45),
    st.floats(1, 30),
)
def test_forced_masks_equal_scipys_zoom_and_distance_transform(durations, tokens, looseness):
    path = np.repeat(np.eye(len(durations)), durations, axis=1)
    if len(durations) != tokens:
        places = np.minimum(np.arange(tokens) * (len(path) - 1) / max(1, tokens - 1), len(path) - 1)
        columns = [scipy.ndimage.map_coordinates(c, [places], mode="nearest") for c in path.T]
        path = np.transpose(columns)
    points, expected = path >= 0.5 - 1e-7, np.ones(path.shape, np.float32)  # exact halves count
    if points.any():
        distance = scipy.ndimage.distance_transform_edt(~points)
        expected[:] = np.minimum(1, (distance / (looseness / 100 * sum(path.shape))) ** 2)
    assert_close(forced_mask(np.array(durations), tokens, looseness=looseness).T, expected, 1e-6)


def test_forced_masks_equal_the_references():
    masks = sorted(reference("dump", "tacotron2").rglob("*-alignment.npy"))
    assert len(masks) == 4
    for path in masks:
        name, expected = path.name.replace("-alignment", "-durations"), np.load(path)
        durations = np.load(path.parent.with_name("durations") / name)
        assert_close(forced_mask(durations, len(expected), looseness=3.5).T, expected, 1e-6)
