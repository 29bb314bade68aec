import numpy as np

from voxmill.dsp._prosody import replace_outliers


def test_outliers_go_to_the_largest_or_to_the_nearer_fence():
    """TensorFlowTTS counts zeros, and gives even a low outlier the largest value."""
    track = np.array([0, 100, 101, 102, 103, 104.0])
    assert replace_outliers(track, "to_largest").tolist() == [104, 100, 101, 102, 103, 104]
    assert replace_outliers(track, "clip").tolist() == track.tolist()
    mostly_unvoiced = np.array([0.0] * 20 + [20, 100, 101, 102, 103, 104, 400])
    assert not replace_outliers(np.append(mostly_unvoiced, [0] * 9), "to_largest").any()
    assert replace_outliers(mostly_unvoiced, "clip")[19:].tolist() == [
        *(0, 96, 100, 101, 102, 103, 104, 108)
    ]


def test_the_fences_are_at_numpys_quartiles():
    random = np.random.default_rng(0)
    for length in range(1, 60):
        track = random.standard_cauchy(length).astype(np.float32 if length % 3 else np.float64)
        first, third = np.percentile(track.astype(np.float64), [25, 75])
        wanted = np.clip(track, first - 1.5 * (third - first), third + 1.5 * (third - first))
        np.testing.assert_allclose(replace_outliers(track, "clip"), wanted, rtol=1e-6)
