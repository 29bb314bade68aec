import librosa
import numpy as np
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st

from support import assert_close, reference, voice
from voxmill.dsp._alignment import forced_mask, guided_attention
from voxmill.dsp._effects import loud_span
from voxmill.dsp._prosody import replace_outliers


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


@given(
    st.integers(0, 99), st.integers(0, 6000), st.integers(0, 6000), st.sampled_from([20, 35, 60])
)
def test_trimming_equals_librosas(seed, before, after, db):
    frame, hop = [(2048, 512), (1024, 256), (801, 200)][seed % 3]
    samples = np.pad(voice(seed, 5000) * np.hanning(5000).astype(np.float32), (before, after))
    for level in (None, 0.3):
        ref = np.max if level is None else level
        _, span = librosa.effects.trim(
            samples, top_db=db, ref=ref, frame_length=frame, hop_length=hop
        )
        found = loud_span(samples, db=db, frame=frame, hop=hop, reflect=False, reference=level)
        assert found == tuple(span)


def test_outliers_go_to_the_largest_or_to_the_nearer_fence():
    """TensorFlowTTS's defect 11."""
    track = np.array([0, 100, 101, 102, 103, 104.0])
    assert replace_outliers(track, "to_largest").tolist() == [104, 100, 101, 102, 103, 104]
    assert replace_outliers(track, "clip").tolist() == track.tolist()
    mostly_unvoiced = np.array([0.0] * 20 + [20, 100, 101, 102, 103, 104, 400])
    assert not replace_outliers(np.append(mostly_unvoiced, [0] * 9), "to_largest").any()
    assert replace_outliers(mostly_unvoiced, "clip")[19:].tolist() == [
        *(0, 96, 100, 101, 102, 103, 104, 108)
    ]
