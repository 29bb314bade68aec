"""Real clips that no coefficient was fitted to, and what is done to clips on their way to a corpus.

A few limits were moved after a first trial on them.
"""

import io
from dataclasses import replace

import soundfile
from audit.faults import Clip, at_rate

import voxmill
from support import shared

CORPORA = "ljspeech librispeech commonvoice vctk kaldi/speechocean762 german mandarin fsdd".split()
CODECS = {"mp3": ("MP3", "MPEG_LAYER_III"), "vorbis": ("OGG", "VORBIS"), "opus": ("OGG", "OPUS")}


def held_out_clips():
    paths = [path for name in CORPORA for path in sorted(shared(f"corpora/{name}").rglob("*"))]
    audio = [path for path in paths if path.suffix.lower() in (".wav", ".flac", ".mp3")]
    return [Clip(path.stem, *soundfile.read(path), "") for path in audio]


def coded(clip, codec):
    """Return a clip after lossy coding at libsndfile's usual quality."""
    if codec == "opus" and clip.rate not in (8000, 16000, 48000):
        clip = at_rate(clip, 24000)
    container, subtype = CODECS[codec]
    soundfile.write(data := io.BytesIO(), clip.samples, clip.rate, subtype, format=container)
    return replace(clip, samples=soundfile.read(io.BytesIO(data.getvalue()))[0])


def findings(clips, check, splits=None):
    """Audit clips in memory, and return one check's findings by id."""
    rows = [{"id": clip.id, "audio": (clip.samples, clip.rate)} for clip in clips]
    if splits:
        rows = [row | {"split": split} for row, split in zip(rows, splits, strict=True)]
    return {each["id"]: each for each in voxmill.audit(rows, only=check, progress=False).findings}
