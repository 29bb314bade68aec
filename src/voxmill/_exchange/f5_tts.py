"""The clips and `metadata.csv` that F5-TTS's `prepare_csv_wavs.py` reads."""

import shlex

from voxmill._exchange.clip_lists import (
    csv_line,
    keep_transcribed,
    one_line,
    split_lists,
    write_waves,
)
from voxmill._exchange.writing import Export, wave_name

_RATE = 24_000
_SHORTEST, _LONGEST = 0.3, 30  # seconds. For any other clip, the trainer takes the next one again


def write(export: Export) -> str:
    """Write `wavs/`, and lists of `audio_file|text`.

    Every version of the script takes absolute paths, and needs the header: early ones skip the
    first line unread.
    """
    keep_transcribed(export, "F5-TTS")
    rate = export.settings.audio.rate
    unfit = [not _SHORTEST <= length / rate <= _LONGEST for length in export.column("samples")]
    why = (
        f"is not between {_SHORTEST} and {_LONGEST} s long, as F5-TTS needs. Cut long ones with "
        "`voxmill segment`"
    )
    export.leave_out(unfit, why)
    lines = {
        name: csv_line(export.final_path(wave_name(name)), one_line(text))
        for name, text in zip(export.store.ids, export.column("text"), strict=True)
    }
    write_waves(export)
    lists = split_lists(
        export, "metadata.csv", "metadata_valid.csv", "metadata_{}.csv", hold_out=False
    )
    export.write_lists(lists, lines, csv_line("audio_file", "text"))
    if not lists.training:
        return lists.note.rstrip()
    note = lists.note
    if lists.validation:
        note += f"F5-TTS does not validate, and is not given {lists.validation}.\n"
    if rate != _RATE:
        note += (
            f"F5-TTS will resample the clips from {rate:,} Hz. For its own rate, prepare the store "
            f"with audio.rate={_RATE}.\n"
        )
    script = "src/f5_tts/train/datasets/prepare_csv_wavs.py"
    listing = shlex.quote(export.final_path(lists.training))
    return (
        f"{note}The lists hold this folder's absolute path. In F5-TTS's repository, run:\n"
        f"python {script} {listing} data/voice_pinyin\n"
        "and train with --dataset_name voice. Before 2026, that script took the folder instead."
    )
