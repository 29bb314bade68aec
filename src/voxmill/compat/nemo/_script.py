"""`extract_sup_data.py`: fill the folder, and print the statistics of the pitch."""

import argparse
import json
import logging
from collections import Counter
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from voxmill._base.errors import DataError, UsageError, plural
from voxmill._base.process import run_command
from voxmill._base.progress import Progress, show_progress
from voxmill._base.threads import run_in_order, thread_count
from voxmill._recipes.recipe import settings_of
from voxmill._storage.outputs import Output
from voxmill._store.statistics import Moments, measure, merge
from voxmill.compat.nemo._config import DEFAULT, load_config
from voxmill.compat.nemo._entries import Entry, naming, read_entries
from voxmill.compat.nemo._folder import REPLACED, Folder
from voxmill.compat.nemo._options import in_nemos_words, read_options

_LISTED = 20
_MOST_IN_UNIT = 32
_STATISTICS = Output("table of pitch statistics")

_log = logging.getLogger("voxmill")


class _Tally(NamedTuple):
    """What some entries came to. No frame is kept."""

    pitch: dict[int | None, Moments]  # by speaker
    files: Counter[str]  # by what became of them
    problems: list[str]


def run() -> None:
    run_command(_extract)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m voxmill.compat.nemo",
        description="Write NeMo's supplementary data, and print the statistics of its pitch.",
        epilog="Beyond NeMo's keys: per_speaker=true prints each speaker's statistics, "
        "speaker_stats_path=FILE saves them for pitch_stats_path, and dataset.pitch_variant=0.9 "
        "gives the pitch of librosa 0.9 and 0.10.",
    )
    parser.add_argument(
        "--config-path", "-cp", metavar="DIR", help="a folder of your own YAML files"
    )
    parser.add_argument(
        "--config-name", "-cn", metavar="NAME", default=DEFAULT, help=f"({DEFAULT})"
    )
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="as Hydra takes them")
    return parser.parse_intermixed_args()


def _extract() -> None:
    arguments = _parse()
    config = load_config(arguments.config_path, arguments.config_name, arguments.overrides)
    if not isinstance(config.get("dataset"), dict):
        raise UsageError(f"The configuration {arguments.config_name} has no table named dataset.")
    options = read_options(config["dataset"])
    if path := config.get("speaker_stats_path"):
        _check_statistics(str(path))
    folder, entries = Folder(options, trusted=False), read_entries(options)
    by_speaker = config.get("per_speaker") or config.get("speaker_stats_path")
    if by_speaker and (nameless := [entry for entry in entries if entry.speaker is None]):
        raise DataError(
            f'{nameless[0].place}: statistics by speaker need a "speaker" number. Add it.'
        )
    settings = settings_of(folder.recipe)
    for name, feature in settings.features.items():
        for note in feature.notes(settings):
            _log.warning(in_nemos_words(note, name))
    print(f"Processing {options.manifest_filepath}:", flush=True)
    tally = _fill(folder, entries, _threads(config.get("dataloader_params.num_workers")))
    _tell(tally, len(entries))
    if "pitch" not in folder.folders:
        _log.warning("There are no statistics to print, since sup_data_types has no pitch.")
        return
    _print_statistics(tally.pitch, config)


def _check_statistics(path: str) -> None:
    """An unmarked table may yet turn out to have just the same figures."""
    try:
        _STATISTICS.check(path, lambda old: old.startswith(b'{\n  "default": {\n    "pitch_mean"'))
    except UsageError as error:
        raise UsageError(f"{error} Check speaker_stats_path.") from None


def _threads(workers: Any) -> int:
    """NeMo's workers are processes beside the main one. Here they cap the threads."""
    if workers is not None and (type(workers) is not int or workers < 0):
        raise UsageError(f"dataloader_params.num_workers is {workers!r}, but must be 0 or more.")
    return thread_count(None) if workers is None else max(1, min(workers, thread_count(None)))


def _fill(folder: Folder, entries: list[Entry], threads: int) -> _Tally:
    size = min(_MOST_IN_UNIT, len(entries) // (8 * threads) + 1)
    units = (entries[first : first + size] for first in range(0, len(entries), size))
    total = _Tally({}, Counter(), [])
    with show_progress("Extracting", len(entries)) as progress:
        tallies = run_in_order(
            lambda unit: _work(folder, unit, progress), units, threads=threads, ahead=2 * threads
        )
        with closing(tallies):
            for tally in tallies:
                for speaker, moments in tally.pitch.items():
                    total.pitch[speaker] = merge([total.pitch.get(speaker, Moments()), moments])
                total.files.update(tally.files)
                total.problems.extend(tally.problems)
    return total


def _work(folder: Folder, entries: list[Entry], progress: Progress) -> _Tally:
    tally, tracks = _Tally({}, Counter(), []), dict[int | None, list[Any]]()
    for entry in entries:
        try:
            with naming(entry.place):
                _, values, outcomes = folder.fetch(entry)
        except DataError as error:
            tally.problems.append(str(error))
        else:
            tally.files.update(outcomes)
            if "pitch" in values:
                tracks.setdefault(entry.speaker, []).append(values["pitch"])
        progress.advance()
    for speaker, own in tracks.items():
        lengths = np.array([len(track) for track in own])
        tally.pitch[speaker] = measure(np.concatenate(own), lengths, skip_zeros=True)
    return tally


def _tell(tally: _Tally, entries: int) -> None:
    files = tally.files
    written = plural(files["written"] + files["replaced"], "file")
    _log.info(f"Wrote {written}; {files['current']:,} were current already.")
    if files["replaced"]:
        _log.warning(
            f"{plural(files['replaced'], 'file')} from another program did not match the audio and "
            f"settings. The old ones are kept in folders that end in {REPLACED}. If they are from "
            "librosa 0.9 or 0.10, add dataset.pitch_variant=0.9 to get that pitch."
        )
    if tally.problems:
        more = ["  and more"] * (len(tally.problems) > _LISTED)
        lines = [*(f"  {problem}" for problem in tally.problems[:_LISTED]), *more]
        raise DataError(
            f"{len(tally.problems):,} of {plural(entries, 'utterance')} cannot be used:\n"
            + "\n".join(lines)
            + "\nMend or remove them and run again; the rest of the work is kept."
        )


def _print_statistics(pitch: dict[int | None, Moments], config: dict[str, Any]) -> None:
    figures = {"default": _figures(merge(list(pitch.values())))}
    if figures["default"] is None:
        raise DataError(
            "No frame of any clip is voiced, so there are no pitch statistics. Is the audio silent "
            "or whispered, or outside pitch_fmin to pitch_fmax?"
        )
    if config.get("per_speaker") or config.get("speaker_stats_path"):
        figures |= {str(speaker): _figures(pitch[speaker]) for speaker in sorted(pitch, key=int)}  # type: ignore[arg-type]
    for speaker in [*list(figures)[1:], "default"]:
        own, label = figures[speaker], "" if speaker == "default" else f"SPEAKER={speaker}, "
        if own is None:
            _log.warning(f"The speaker {speaker} has no voiced frame, and so no statistics.")
        elif not label:
            print("PITCH_MEAN={pitch_mean}, PITCH_STD={pitch_std}".format(**own))
            print("PITCH_MIN={pitch_min}, PITCH_MAX={pitch_max}".format(**own))
        elif config.get("per_speaker"):
            print(label + ", ".join(f"{key[6:].upper()}={value}" for key, value in own.items()))
    if path := config.get("speaker_stats_path"):
        known = {speaker: own for speaker, own in figures.items() if own is not None}
        _STATISTICS.write(str(path), json.dumps(known, indent=2).encode())


def _figures(moments: Moments) -> dict[str, float] | None:
    """Each is a float32, as in NeMo."""
    found = vars(moments.statistics((), ddof=1))
    keys = ("mean", "std", "min", "max")
    return (
        {f"pitch_{key}": float(np.float32(found[key])) for key in keys} if moments.count else None
    )
