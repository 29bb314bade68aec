"""Finding the audio that a store was made from, and telling whether it has changed."""

from contextlib import closing

import voxmill
from support import add_clip
from voxmill._store.source_audio import SourceAudio
from voxmill._store.store import view_of


def test_a_view_finds_its_clips_and_tells_which_have_changed_or_gone(corpus, tmp_path):
    store = voxmill.prepare(corpus, tmp_path / "s", "kaldi-fbank")
    audio = SourceAudio(view_of(store.select(["clip007", "clip002"])))
    assert [clip.file for clip in audio.clips()] == ["wavs/clip007.wav", "wavs/clip002.wav"]
    assert (audio.root, audio.why_missing()) == (corpus, None)
    add_clip(corpus, "clip002", 99)
    with closing(audio.open()) as clips:
        assert {at: audio.has_changed(at, *rest) for at, *rest in clips} == {0: False, 1: True}
    (corpus / "wavs/clip007.wav").unlink()
    assert audio.why_missing() == f"the audio is no longer at {corpus / 'wavs/clip007.wav'}"
