"""Reading a timed transcript of any format as cues."""

from itertools import pairwise

from voxmill._formats import cues, subtitles
from voxmill._formats.cues import Cue
from voxmill._formats.textgrid import read_utterances
from voxmill._formats.whisper import read_whisper
from voxmill._storage.paths import AnyPath
from voxmill._storage.text_files import read_start, split_lines

# Those that can say the most come first.
ENDINGS = (".json", ".stm", ".textgrid", ".vtt", ".srt", ".aud", ".txt", ".tsv", ".csv", ".rttm")
# The formats that their endings settle. A file with any of the others may be something else.
PARSERS = {
    ".stm": cues.parse_stm,
    ".vtt": subtitles.parse_subtitles,
    ".srt": subtitles.parse_subtitles,
    ".aud": cues.parse_labels,
    ".rttm": cues.parse_rttm,
}


def read_cues(path: AnyPath, encoding: str = "utf-8", tier: str | None = None) -> list[Cue] | None:
    """Return a file's utterances, or None if it has no times, or is an aligner's TextGrid.

    A cue that cannot be read has a problem, and a file that cannot raises DataError. Times are
    as written, and may run backwards or be NaN. `tier` is the only one to read of a TextGrid.
    """
    ending = path.suffix.lower()
    if ending == ".json":
        return read_whisper(path, encoding)
    if ending == ".textgrid":
        return read_utterances(path, encoding, tier)
    if ending in PARSERS:
        return PARSERS[ending](split_lines(path, encoding))
    start = read_start(path, encoding).split("\n")
    if subtitles.has_subtitles(start):
        return subtitles.parse_subtitles(split_lines(path, encoding))
    if ending == ".txt" and cues.has_labels(start):
        labels = cues.parse_labels(split_lines(path, encoding))
        is_track = len(labels) > 1 and all(
            not a.text and b.start < a.end for a, b in pairwise(labels)
        )
        return None if is_track else labels  # a time and a value on each line, such as a pitch
    return None
