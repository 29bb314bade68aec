"""Segmenting as a job of tasks, in which each recording's result is kept for later runs."""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial

import msgspec

from voxmill._audio import decoding
from voxmill._base.errors import DataError
from voxmill._base.hashing import digest, fingerprint
from voxmill._base.progress import within
from voxmill._recognition.recogniser import Recogniser
from voxmill._segmenting.activity import Activity, find_activity
from voxmill._segmenting.by_text import ByCues, ByScript
from voxmill._segmenting.by_voice import ByVoice
from voxmill._segmenting.finding import Found, Settings
from voxmill._segmenting.listening import Sound, listen
from voxmill._segmenting.recordings import Recording
from voxmill._segmenting.silero import Silero
from voxmill._segmenting.spelling import Speller
from voxmill._segmenting.transcribing import Transcriber
from voxmill._storage.folders import list_files
from voxmill._storage.paths import AnyPath, as_path, is_url, joined, real_root
from voxmill._storage.reading import digest_file, read_or_map
from voxmill._storage.writing import write_atomically
from voxmill._tasks.runner import Job, Tick, Work

_VERSION = 1  # raised whenever a recording comes to give other clips
Results = list[tuple[int, Found]]
Numbered = tuple[int, Recording]


def minutes_of(recording: Recording) -> int:
    """Return the steps in which a recording's progress is counted."""
    return max(1, math.ceil(recording.seconds / 60))


class _StoppedError(Exception):
    """Ends the work on a recording, when the run has been stopped."""


@dataclass(frozen=True)
class Segmenting(Job[Numbered, Results]):
    """The work on recordings below `root`. Results are files in `kept`, named by their inputs."""

    root: AnyPath
    kept: AnyPath
    settings: Settings

    def for_cluster(self) -> tuple["Segmenting", list[AnyPath]]:
        root, kept = (as_path(real_root(each)) for each in (self.root, self.kept))
        return replace(self, root=root, kept=kept), [p for p in (root, kept) if not is_url(p)]

    def start(self) -> Work[Numbered, Results]:
        settings, lock = self.settings, threading.Lock()
        detector = None
        if settings.detector == "silero" or (settings.detector == "auto" and Silero.is_installed()):
            detector = Silero()
        load = cache(Recogniser)

        def recogniser() -> Recogniser:
            with lock:
                return load(str(settings.asr))

        def work(task: list[Numbered], tick: Tick, stop: threading.Event) -> Results:
            results = []
            with suppress(_StoppedError):
                for number, recording in task:
                    reached = _pace(recording, tick, stop)
                    try:
                        found = self._segment(recording, detector, recogniser, reached)
                    except DataError as error:
                        found = Found(problem=str(error))
                    results.append((number, found))
                    reached(1)
            return results

        return work

    def _segment(
        self,
        recording: Recording,
        detector: Silero | None,
        recogniser: Callable[[], Recogniser],
        reached: Callable[[float], None],
    ) -> Found:
        settings, file, channel = self.settings, recording.file, recording.channel
        data = read_or_map(self.root, "audio_file", file)
        path = as_path(joined(self.root, file))
        audio = [_VERSION, digest(data) if isinstance(data, bytes) else digest_file(path), channel]
        audio.append(settings.asr and _identity(settings.asr))
        has_text = recording.script is not None or recording.cues
        written = repr(recording._replace(name="", file="", seconds=0, split=None))
        speller = Speller("en")
        causes = [
            audio,
            settings,
            written,
            detector is None,
            has_text and (speller.name, speller.advice),
        ]
        result = self.kept / f"{fingerprint(causes)}.json"
        with suppress(FileNotFoundError, msgspec.DecodeError):
            return msgspec.json.decode(result.read_bytes(), type=Found)

        transcriber, listening = None, 0.3 if has_text else 0.9  # that stage's share of the work
        if settings.asr:
            journal, listening = self.kept / f"{fingerprint(audio)}.heard.json", 0.02
            transcriber = Transcriber(
                recogniser(), decoding.Recording(data, file), channel, journal
            )
        first, whole = within(reached, 0, listening), recording.seconds or math.inf
        hear = partial(listen, data, file, channel, reached=lambda seconds: first(seconds / whole))
        kind = ByScript if recording.script is not None else ByCues if recording.cues else ByVoice
        heard = _with_activity(hear, detector, settings.detector == "silero")
        found = kind(
            recording, *heard, settings, transcriber, within(reached, listening, 0.99)
        ).find()
        write_atomically(result, msgspec.json.encode(found))
        return found


def _with_activity(
    hear: Callable[[Silero | None], Sound], detector: Silero | None, is_chosen: bool
) -> tuple[Sound, Activity]:
    """Go by the level, unless a neural detector was chosen, or finds speech where that may not."""
    activity = find_activity(heard := hear(detector if is_chosen else None))
    lacks_speech = not len(activity.speech) and not len(activity.music)
    if detector and not is_chosen and (activity.is_noisy or lacks_speech):
        better = find_activity(again := hear(detector))
        if len(better.speech):
            return again, better
    return heard, activity


def _identity(model: str) -> str:
    """Name a model. One in a folder may be trained further, so its files count too."""
    if is_url(model) or not as_path(model).is_dir():
        return model
    return repr(sorted(list_files(as_path(model)).items()))


def _pace(recording: Recording, tick: Tick, stop: threading.Event) -> Callable[[float], None]:
    """Return what is told of the share of a recording that is done, and stops if the run has."""
    steps, done = minutes_of(recording), 0

    def reached(share: float) -> None:
        nonlocal done
        while done < int(share * steps):
            tick(recording.seconds / steps)
            done += 1
        if stop.is_set():
            raise _StoppedError

    return reached
