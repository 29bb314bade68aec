"""From the cues of a timed transcript to rows: their ids, speakers, channels and word times."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator

from voxmill._audio.clips import Clip
from voxmill._corpus.audio_names import AUDIO_ENDINGS, split_audio_name, stem_of
from voxmill._corpus.corpus import CorpusPart, Row
from voxmill._corpus.headers import read_headers
from voxmill._corpus.layouts.folder import FolderRows
from voxmill._corpus.locate import Search
from voxmill._corpus.sidecars import Place, Sidecar, clip_stems, common_folder, whole
from voxmill._corpus.times import check_span
from voxmill._formats.cues import Cue
from voxmill._storage.paths import AnyPath

# As diarisers label voices. Two in one cue are joined by a plus.
_ANONYMOUS = re.compile(
    r"(?i)(.* \+ )?((speaker|spkr?|guest)([ _-]?[0-9]{1,2}|[ _-][a-z])|[a-z0-9])( \+ .*)?"
)


class CueRows(FolderRows):
    """The rows of a folder, some of which are cut from recordings."""

    def __init__(self, root: AnyPath, search: Search) -> None:
        super().__init__(search)
        self._root = root
        common, own = common_folder(tuple(search.named or [root])), whole(root)
        # Where it is among all that were named, since recordings in those may share a name.
        self._prefix = f"{own.relative_to(common).as_posix()}/" if common in own.parents else ""

    def add_cut(self, place: Place, stem: str, file: Sidecar, cues: list[Cue]) -> None:
        """Add a recording's cues. Of a video and the audio from it, the audio is cut."""
        names = self._search.folders[place.path].audio[stem]
        name = min(names, key=lambda name: AUDIO_ENDINGS.index(split_audio_name(name)[1]))
        audio, recording = place.prefix + name, stem_of(name)
        is_own = stem in clip_stems(file.name)  # then test.stm is of test.wav, and is no split
        split = place.split or (file.place.split if is_own else self._search.split_of(file.path))
        channels = self._channels(audio, cues)
        for cue, suffix in zip(cues, _suffixes(cues), strict=True):
            row: Row = {"audio_file": audio, "split": split}
            row |= {"origin": file.origin, "line": cue.line, "id_is_file_name": True}
            end = None if cue.end == math.inf else cue.end
            problem = cue.problem or check_span(cue.start, end)
            if cue.channel and channels and cue.channel not in channels:
                problem = problem or f"{audio} has no channel {cue.channel[:20]!r}. Write A or B"
            if problem:
                self.rows.append(row | {"id": f"{recording}:{cue.line or 0}", "problem": problem})
                continue
            row |= {"id": f"{recording}-{round(1000 * cue.start):08}{suffix}"}
            row |= {"text": cue.text or None, "speaker": cue.speaker or place.speaker}
            row |= {"word_times": _word_times(cue), "audio_start": cue.start, "audio_end": end}
            row |= {"audio_channel": channels.get(cue.channel or "")}
            row |= {name: value for name, value in cue.columns.items() if value is not None}
            if file.ending != ".stm" and _ANONYMOUS.fullmatch(cue.speaker or ""):
                row["speaker"] = f"{self._prefix}{place.prefix}{recording}-{cue.speaker}"
                row["speaker_id"] = None
            self.rows.append(row)
        has = {"times": True, "text": any(cue.text for cue in cues)}
        has["speaker"] = any(cue.speaker for cue in cues)
        sources = {role: "the cues" for role in has if has[role]} | dict(cues[0].sources)
        for role, source in sources.items():
            self.note(role, f"{source} of each {file.ending} file")
        if place.speaker and "speaker" not in sources:
            self.note("speaker", "the folder's name")
        if split and "split" not in sources:
            self.note("split", "the folder's name" if place.split else "the transcript's path")

    def add_lost(self, file: Sidecar, cues: list[Cue]) -> None:
        """Add a bad row for cues whose recording was not found."""
        name = cues[0].recording or file.name.rpartition(".")[0]
        problem = f"no one recording near it is named {name[:80]!r}. Put them side by side"
        problem += ", with one name" if self._search.top.is_dir() else ", or give its --root"
        row = {"id": name, "audio_file": None, "origin": file.origin, "line": cues[0].line}
        self.rows.append(row | {"problem": cues[0].problem or problem})
        self.note("times", f"the cues of each {file.ending} file")

    def _channels(self, audio: str, cues: list[Cue]) -> dict[str, int]:
        """Return a recording's channels by their names. A mono file has none to choose from."""
        written = {cue.channel for cue in cues if cue.channel}
        header = read_headers(self._root, [Clip(audio)]).get(Clip(audio)) if written else None
        count = header.channels if header else 0
        if count < 2:
            return {}
        first = 0 if "0" in written else 1
        channels = {str(first + n): n for n in range(count)}
        return channels | {
            case: n for n in range(min(count, 8)) for case in chr(65 + n) + chr(97 + n)
        }

    def part(self, root: AnyPath) -> CorpusPart:
        """Name each recording by its path, if another has its name."""
        if "times" in self._sources:
            files = [row["audio_file"] for row in self.rows if row["audio_file"]]
            paths = {file: split_audio_name(file)[0] for file in files}
            counts = Counter(stem_of(f"{path}.wav") for path in set(paths.values()))
            for row in (row for row in self.rows if row["audio_file"]):
                name = stem_of(row["audio_file"])
                row["recording"] = name if counts[name] == 1 else paths[row["audio_file"]]
        return super().part(root)


def _suffixes(cues: list[Cue]) -> Iterator[str]:
    """Number the cues that start together. One that only repeats another keeps its id."""

    def key(cue: Cue) -> tuple[str, str, float, str]:
        return cue.channel or "", cue.speaker or "", cue.end, cue.text or ""

    together: dict[float, set[tuple[str, str, float, str]]] = {}
    for cue in cues:
        together.setdefault(round(1000 * cue.start, 0), set()).add(key(cue))
    numbers = {
        (start, each): number
        for start, keys in together.items()
        for number, each in enumerate(sorted(keys), 1)
    }
    for cue in cues:
        number = numbers.get((round(1000 * cue.start, 0), key(cue)), 1)
        yield f"-{number}" if number > 1 else ""


def _word_times(cue: Cue) -> str | None:
    def offset(time: float | None) -> float | None:
        return round(time - cue.start, 6) if time is not None and math.isfinite(time) else None

    words = [[word, offset(start), offset(end)] for word, start, end in cue.words]
    return json.dumps(words, ensure_ascii=False) if words else None
