"""An aligner's arrays for clips that share a name."""

import numpy as np

import voxmill
from support import add_clip, write_manifest


def test_each_clip_takes_the_durations_in_its_own_folder(tmp_path):
    corpus, lines = tmp_path / "c", []
    settings = {
        "features.durations.kind": "durations",
        "features.durations.folder": corpus / "aligned",
    }
    durations = {"m": [10, 30], "a": [25, 15]}
    for speaker, own in durations.items():
        add_clip(corpus / speaker, "007", len(lines), 40 * 256)
        (corpus / "aligned" / speaker).mkdir(parents=True)
        np.save(corpus / "aligned" / speaker / "007-durations.npy", own)
        lines.append(
            {"audio_filepath": f"{speaker}/wavs/007.wav", "text": "hi", "speaker": speaker}
        )
        listed = write_manifest(corpus / "all.json", lines)
        store = voxmill.prepare(listed, tmp_path / "s", voxmill.recipe("tts", settings))
    assert {row["speaker"]: row["durations"].tolist() for row in store} == durations
