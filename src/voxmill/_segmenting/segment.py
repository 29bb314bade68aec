"""`segment`: from recordings to a list of spans, and a report of what was left out."""

import logging
import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from numbers import Real
from typing import Any

import msgspec
import numpy as np

from voxmill._base.errors import DataError, UsageError, plural, printable, suggest
from voxmill._base.hashing import hash64
from voxmill._corpus import CorpusSource
from voxmill._corpus.audio_names import is_audio_name
from voxmill._corpus.join_tables import JoinSource
from voxmill._corpus.options import ColumnOrder, ColumnRoles, ReadOptions
from voxmill._corpus.rows import paths_or_rows
from voxmill._formats.id_lists import SPAN_COLUMNS
from voxmill._formats.safe_csv import csv_bytes
from voxmill._preparation.joining import joined
from voxmill._preparation.options import Options
from voxmill._recognition.recogniser import LONGEST
from voxmill._segmenting.finding import Found, LeftOut, Settings
from voxmill._segmenting.job import Segmenting, minutes_of
from voxmill._segmenting.recordings import (
    Recording,
    channel_name,
    recordings_of,
    warn_of_unread_scripts,
)
from voxmill._storage.folders import list_names
from voxmill._storage.paths import AnyPath, PathLike, as_path, is_url, real_root, whole_path
from voxmill._storage.writing import Output, remove_leftovers
from voxmill._tasks.runner import Failure, cut_into_tasks
from voxmill._text.language_codes import is_language, language_code

LIST, REPORT, _KEPT = "metadata.csv", "left_out.log", ".voxmill-segment"
_DETECTORS = "auto", "level", "silero"
_MOST_SECONDS = 600
_BYTES_A_SECOND = 2**15  # by which tasks are measured, so that one has two minutes or more
_LISTED, _QUOTED = 20, 200  # messages that are logged, and characters of a text in the report
_AN_HOUR = 3600

_log = logging.getLogger("voxmill")


@dataclass(frozen=True)
class Segments:
    """The result of `voxmill.segment`.

    Attributes:
        clips: The rows of the list of clips, as dicts.
        left_out: The passages that are in no clip. Each has its `recording` and a `reason`. It also
            has a `start` and `end` in seconds, or a `line` and `text`, or both.
        rejected: A message for each recording that gave no clip, and for each malformed cue.
        recordings: The number of recordings.
        speech_seconds: The duration of the speech in them.
        kept_seconds: The duration of the speech that is in the clips.
    """

    clips: list[dict[str, Any]]
    left_out: list[dict[str, Any]]
    rejected: list[str]
    recordings: int
    speech_seconds: float
    kept_seconds: float

    def __repr__(self) -> str:
        counts = plural(len(self.clips), "clip"), plural(self.recordings, "recording")
        return "<Segments: {} of {}>".format(*counts)


def segment(
    recordings: CorpusSource,
    dest: PathLike,
    *,
    asr: PathLike | None = None,
    language: str | None = None,
    min_seconds: float = 2,
    max_seconds: float = 15,
    detector: str = "auto",
    layout: str | None = None,
    root: PathLike | None = None,
    columns: ColumnOrder = None,
    column: ColumnRoles = None,
    encoding: str | None = None,
    join: JoinSource = None,
    jobs: int | None = None,
    part: tuple[int, int] | None = None,
    ray: str | None = None,
    strict: bool = False,
    progress: bool = True,
) -> Segments:
    """Cut long recordings into clips, and list them in `dest/metadata.csv`. No audio is copied.

    A recording is cut by the script, subtitles or labels that have its file name, or otherwise at
    its pauses. A later run works only on what has changed, and never replaces a list that has been
    edited.

    Args:
        recordings: A folder, an audio file or any corpus that `prepare` reads, or several of them.
        dest: A folder for the list. `left_out.log`, which reports everything that is in no clip, is
            written there too.
        asr: The name or folder of a Hugging Face recogniser. It transcribes the speech that has no
            text, and checks the text of the rest. It needs the `asr` extra.
        language: The language of the speech, such as "de", if it should not be detected.
        min_seconds: The shortest length of a clip.
        max_seconds: The longest length of a clip.
        detector: How speech is found: by its "level" over the noise, or by the neural detector
            "silero". With "auto", the level is used, except that noisy recordings use Silero if it
            is installed.
        layout: The corpus's layout, as in `prepare`.
        root: The folder where a list's relative paths start, as in `prepare`.
        columns: The fields of a list that has no header, as in `prepare`.
        column: The column that has a role, such as the text, as in `prepare`.
        encoding: The encoding of text files that are not UTF-8.
        join: A table of columns to add or replace by `id`, as in `prepare`.
        jobs: The number of threads. By default, one for each core.
        part: Process only one part of the recordings, such as `(1, 8)` for the first of eight. A
            last run without `part` writes the list.
        ray: The address of a Ray cluster to compute on, or "auto".
        strict: Fail if any recording gives no clip.
        progress: Show progress on standard error.

    Returns:
        The clips, and the passages and recordings that were left out.
    """
    settings = _checked(asr, language, min_seconds, max_seconds, detector)
    reading = ReadOptions(layout, root, False, columns, column, encoding, join)
    options, folder = Options(jobs, strict, progress, part=part, ray=ray), as_path(dest)
    paths, items = paths_or_rows(recordings)
    _check_folder(folder, paths)
    corpus = joined(reading.read(items, keeps_scripts=True), reading.join_tables())
    found, rejected = recordings_of(corpus)
    warn_of_unread_scripts(corpus.root, found)
    if part:
        found = [each for each in found if hash64(each.name) % part[1] == part[0] - 1]
    results = _run(Segmenting(corpus.root, folder / _KEPT, settings), found, options)

    clips = [row for each in results for row in _rows(*each, corpus.root, folder, settings)]
    left_out = [
        {"recording": recording.file} | msgspec.structs.asdict(each)
        for recording, own in results
        for each in own.left_out
    ]
    rejected += [f"{_called(each)}: {own.problem}." for each, own in results if own.problem]
    if (strict and rejected) or not (clips or part):
        advice = "A strict run allows none of these." if clips else "No clip was found."
        if (folder / LIST).exists():
            advice += f" {folder / LIST} is still that of an earlier run."
        raise DataError(f"{_some(rejected)}\n{advice}".strip())
    if not part:
        _write(folder, clips, rejected, results)
    notes = [f"{_called(each)}: {note}." for each, own in results for note in own.notes]
    for messages in filter(None, (rejected, notes)):
        _log.warning(_some(messages))
    speech = sum(own.speech_seconds for _, own in results)
    kept = sum(own.kept_seconds for _, own in results)
    return Segments(clips, left_out, rejected, len(results), round(speech, 2), round(kept, 2))


def _checked(asr: Any, language: Any, shortest: Any, longest: Any, detector: Any) -> Settings:
    most = LONGEST if asr else _MOST_SECONDS
    for name, value in (("min", shortest), ("max", longest)):
        if not isinstance(value, Real) or not 0 <= float(value) <= most:
            why = ", which is all that a recogniser hears at once" if asr else ""
            raise UsageError(f"--{name}-seconds is {value!r}, but must be from 0 to {most}{why}.")
    if longest < max(1, shortest + 0.5):
        raise UsageError(
            f"--max-seconds is {longest:g} and --min-seconds {shortest:g}. Make the first at least "
            "1, and half a second more than the second."
        )
    if language is not None and not is_language(language_code(str(language))):
        raise UsageError(f"There is no language {language!r}. Give a code such as en, de or pt-br.")
    if detector not in _DETECTORS:
        raise UsageError(f"There is no detector {detector!r}. {suggest(str(detector), _DETECTORS)}")
    model, code = asr and os.fspath(asr), language and language_code(language)
    return Settings(model or None, code, float(shortest), float(longest), detector)


def _check_folder(folder: AnyPath, paths: list[AnyPath]) -> None:
    """A list among recordings would be read in their place, the next time."""
    if folder.is_file() or any(map(is_audio_name, list_names(folder))):
        what = "is a file" if folder.is_file() else "has audio of its own"
        raise UsageError(f"{folder} {what}. Name a new folder last, for the list of clips.")
    place = as_path(real_root(folder))
    for path in paths:
        if path.is_dir() and place.is_relative_to(real_root(path)):
            raise UsageError(f"{folder} is among the recordings. Name a folder outside {path}.")


def _run(
    job: Segmenting, found: list[Recording], options: Options
) -> list[tuple[Recording, Found]]:
    """Work on the longest recordings first, so that threads finish together."""
    sizes = np.array([each.seconds * _BYTES_A_SECOND or 2**30 for each in found], np.int64)
    order = np.argsort(-sizes, kind="stable")
    groups = cut_into_tasks(order, np.arange(len(order)), sizes[order])
    tasks = ([(at, found[at]) for at in group.tolist()] for group in groups)
    job.kept.mkdir(parents=True, exist_ok=True)
    remove_leftovers(job.kept, older_than=_AN_HOUR)
    results: dict[int, Found] = {}
    minutes = sum(map(minutes_of, found))
    with (
        options.runner() as runner,
        closing(runner.run(job, tasks, "Segmenting", minutes, unit="minutes")) as outcomes,
    ):
        for outcome in outcomes:
            if isinstance(outcome, Failure):
                outcome = [(outcome.item[0], Found(problem=outcome.problem))]
            results.update(outcome)
    return [(each, results[at]) for at, each in enumerate(found)]


def _called(recording: Recording) -> str:
    channel = "" if recording.channel is None else f", channel {channel_name(recording.channel)}"
    return recording.file + channel


def _some(messages: list[str]) -> str:
    lines = [*map(printable, messages[:_LISTED])]
    if len(messages) > _LISTED:
        lines.append(f"And {len(messages) - _LISTED:,} more.")
    return "\n".join(lines)


def _rows(
    recording: Recording, found: Found, root: AnyPath, folder: AnyPath, settings: Settings
) -> Iterator[dict[str, Any]]:
    """A short file's only clip keeps its name. Its path is from the list, so both can be moved."""
    audio = whole_path(real_root(root), recording.file)
    if not is_url(audio) and not is_url(folder):
        start = real_root(folder)
        if audio.split("/")[:2] == start.split("/")[:2]:
            audio = os.path.relpath(audio, start).replace(os.sep, "/")
    is_whole = len(found.clips) == 1 and found.seconds <= settings.max_seconds
    channel = None if recording.channel is None else channel_name(recording.channel)
    for clip in found.clips:
        name = recording.name if is_whole else f"{recording.name}-{round(1000 * clip.start):08}"
        own = {"id": name, "audio": audio} | msgspec.structs.asdict(clip)
        yield own | {"channel": channel, "split": recording.split, "recording": recording.name}


def _write(
    folder: AnyPath,
    clips: list[dict[str, Any]],
    rejected: list[str],
    results: list[tuple[Recording, Found]],
) -> None:
    names = [n for n in clips[0] if n in SPAN_COLUMNS or any(row[n] for row in clips)]
    rows = [names, *([row[name] for name in names] for row in clips)]
    advice = "Move it away, and run again: the work is kept, so that is quick"
    Output("list", advice=advice).write(folder / LIST, csv_bytes(rows))
    lines = [*rejected]
    for recording, found in results:
        lines += (f"{_called(recording)}: {note}." for note in found.notes)
        lines += (_describe(recording, each) for each in sorted(found.left_out, key=_order))
    report = "".join(f"{printable(line)}\n" for line in lines)
    Output("report", advice=advice).write(folder / REPORT, report.encode())


def _order(left_out: LeftOut) -> tuple[bool, float]:
    return left_out.start is None, left_out.start or left_out.line or 0


def _describe(recording: Recording, left_out: LeftOut) -> str:
    places = []
    if left_out.start is not None:
        places.append(f"{_called(recording)}, {left_out.start:.2f} to {left_out.end:.2f} s")
    if left_out.line:
        places.append(f"{recording.transcript}, line {left_out.line}")
    text = left_out.text or ""
    if len(text) > _QUOTED:
        text = f"{text[: _QUOTED // 2]} [...] {text[-_QUOTED // 2 :]}"
    return ": ".join(filter(None, ["; ".join(places) or _called(recording), left_out.reason, text]))
