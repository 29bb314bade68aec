"""`extract_sup_data.py`: fill the folder, and print the statistics of the pitch."""

import argparse
import json
import logging
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, plural
from voxmill._base.process import as_process, run_command
from voxmill._base.progress import Progress, show_progress
from voxmill._base.threads import run_in_order, thread_count
from voxmill._storage.writing import Output
from voxmill.compat._core import PitchStatistics
from voxmill.compat.nemo._files import REPLACED, Entry, Folder, naming, read_entries
from voxmill.compat.nemo._options import DEFAULT, in_nemos_words, load_config, read_options

_MOST_LISTED = 20
_MOST_IN_TASK = 32
_STATISTICS_START = b'{\n  "default": {\n    "pitch_mean"'
_STATISTICS = Output("table of pitch statistics")

_log = logging.getLogger("voxmill")


@dataclass
class _Tally:
    """The results of extracting some entries. No frame is kept."""

    pitch: dict[int | None, PitchStatistics] = field(default_factory=dict)  # by speaker
    files: Counter[str] = field(default_factory=Counter)  # by what became of them
    problems: list[str] = field(default_factory=list)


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
    add = parser.add_argument
    add("--config-path", "-cp", metavar="DIR", help="a folder of your own YAML files")
    add("--config-name", "-cn", metavar="NAME", default=DEFAULT, help=f"({DEFAULT})")
    add("overrides", nargs="*", metavar="KEY=VALUE", help="as Hydra takes them")
    return parser.parse_intermixed_args()


def _extract() -> None:
    arguments = _parse()
    config = load_config(arguments.config_path, arguments.config_name, arguments.overrides)
    if not isinstance(config.get("dataset"), dict):
        raise UsageError(f"The configuration {arguments.config_name} has no table named dataset.")
    options = read_options(config["dataset"])
    if path := config.get("speaker_stats_path"):
        try:  # at once, unless the file may turn out to have the same figures
            _STATISTICS.check(str(path), lambda old: old.startswith(_STATISTICS_START))
        except UsageError as error:
            raise UsageError(f"{error} Check speaker_stats_path.") from None
    folder = Folder(options, trusted=False)
    entries = read_entries(options)
    by_speaker = config.get("per_speaker") or config.get("speaker_stats_path")
    if by_speaker and (nameless := [entry for entry in entries if entry.line.speaker is None]):
        raise DataError(
            f'{nameless[0].place}: statistics by speaker need a "speaker" number. Add it.'
        )
    for name, notes in folder.pipeline.notes().items():
        for note in notes:
            _log.warning(in_nemos_words(note, name))
    print(f"Processing {options.manifest_filepath}:", flush=True)
    tally = _fill(folder, entries, _thread_count(config.get("dataloader_params.num_workers")))
    _report(tally, len(entries))
    if "pitch" not in folder.folders:
        _log.warning("There are no statistics to print, since sup_data_types has no pitch.")
        return
    _print_statistics(tally.pitch, config)


def _thread_count(workers: Any) -> int:
    """NeMo's workers are processes beside the main one. Here they cap the threads."""
    if workers is not None and (type(workers) is not int or workers < 0):
        raise UsageError(f"dataloader_params.num_workers is {workers!r}, but must be 0 or more.")
    return thread_count(None) if workers is None else max(1, min(workers, thread_count(None)))


def _fill(folder: Folder, entries: list[Entry], threads: int) -> _Tally:
    size = min(_MOST_IN_TASK, len(entries) // (8 * threads) + 1)
    tasks = (entries[first : first + size] for first in range(0, len(entries), size))
    total = _Tally()
    with show_progress("Extracting", len(entries)) as progress:
        work = partial(_run_task, folder, progress)
        with closing(run_in_order(work, tasks, threads=threads, ahead=2 * threads)) as tallies:
            for tally in tallies:
                for speaker, pitch in tally.pitch.items():
                    total.pitch[speaker] = total.pitch.get(speaker, PitchStatistics()) + pitch
                total.files.update(tally.files)
                total.problems.extend(tally.problems)
    return total


def _run_task(folder: Folder, progress: Progress, entries: list[Entry]) -> _Tally:
    tally = _Tally()
    tracks: dict[int | None, list[Array]] = {}
    for entry in entries:
        try:
            with naming(entry.place):
                _, values, outcomes = folder.fetch(entry)
        except DataError as error:
            tally.problems.append(str(error))
        else:
            tally.files.update(outcomes)
            if "pitch" in values:
                tracks.setdefault(entry.line.speaker, []).append(values["pitch"])
        progress.advance()
    tally.pitch = {speaker: PitchStatistics.of(own) for speaker, own in tracks.items()}
    return tally


def _report(tally: _Tally, entries: int) -> None:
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
        lines = [f"  {problem}" for problem in tally.problems[:_MOST_LISTED]]
        if len(tally.problems) > _MOST_LISTED:
            lines.append("  and more")
        raise DataError(
            f"{len(tally.problems):,} of {plural(entries, 'utterance')} cannot be used:\n"
            + "\n".join(lines)
            + "\nFix or remove them and run again; the rest of the work is kept."
        )


def _print_statistics(pitch: dict[int | None, PitchStatistics], config: dict[str, Any]) -> None:
    everyone = sum(pitch.values(), PitchStatistics())
    table = {"default": everyone.figures()}
    if not table["default"]:
        raise DataError(
            "No frame of any clip is voiced, so there are no pitch statistics. Is the audio silent "
            "or whispered, or outside pitch_fmin to pitch_fmax?"
        )
    path = config.get("speaker_stats_path")
    if config.get("per_speaker") or path:
        for speaker in sorted(number for number in pitch if number is not None):
            own = pitch[speaker].figures()
            if not own:
                _log.warning(f"The speaker {speaker} has no voiced frame, and so no statistics.")
                continue
            table[str(speaker)] = own
            if config.get("per_speaker"):
                line = "MEAN={pitch_mean}, STD={pitch_std}, MIN={pitch_min}, MAX={pitch_max}"
                print(f"SPEAKER={speaker}, {line.format(**own)}")
    print("PITCH_MEAN={pitch_mean}, PITCH_STD={pitch_std}".format(**table["default"]))
    print("PITCH_MIN={pitch_min}, PITCH_MAX={pitch_max}".format(**table["default"]))
    if path:
        _STATISTICS.write(str(path), json.dumps(table, indent=2).encode())


if __name__ == "__main__":
    as_process(run)
