"""A corpus in LJ Speech's layout, with the lists that Coqui, VITS and Matcha-TTS read."""

import json
import re

from voxmill._base.errors import UsageError, plural
from voxmill._exchange.clip_lists import (
    csv_line,
    keep_transcribed,
    one_line,
    optional_column,
    split_lists,
    without_bars,
    write_speakers,
    write_waves,
)
from voxmill._exchange.writing import Export, Lists, file_stem, some_ids, warn, wave_name
from voxmill._features.base import RAW_TEXT

_VITS_HOP, _VITS_BUCKETS = 256, (32, 1000)  # its sampler drops clips of other numbers of frames
_VITS_TEXT = 190  # characters. Its loader drops longer texts


def write(export: Export) -> str:
    """Write `wavs/`, `metadata.csv`, and each split's lists in `coqui/` and `filelists/`."""
    if re.search(r"[|\r\n]", export.final_path()):
        raise UsageError("VITS's lists cannot hold a path with '|' or a line end. Choose another.")
    keep_transcribed(export, "a voice", holds_bars=False)
    write_waves(export)
    _write_metadata(export)
    coqui = _write_coqui_lists(export)
    filelists, speakers = _write_filelists(export)
    if not coqui.training or not filelists.training:
        return coqui.note.rstrip()
    rate = export.settings.audio.rate
    dataset = {
        "formatter": "coqui",
        "path": export.final_path(),
        "meta_file_train": coqui.training,
        "meta_file_val": coqui.validation or "",
    }
    train = export.final_path(filelists.training)
    valid = export.final_path(filelists.validation or filelists.training)
    vits = {
        "training_files": train,
        "validation_files": valid,
        "sampling_rate": rate,
        "n_speakers": speakers if speakers > 1 else 0,
        "cleaned_text": False,
        "max_text_len": max(_VITS_TEXT, *(len(one_line(text)) for text in export.column("text"))),
    }
    matcha = {
        "train_filelist_path": train,
        "valid_filelist_path": valid,
        "sample_rate": rate,
        "n_spks": speakers,
    }
    arguments = ", ".join(f"{key}={value!r}" for key, value in dataset.items())
    embedding = ", and use_speaker_embedding=True" if speakers > 1 else ""
    script = "train_ms.py" if speakers > 1 else "train.py"
    return (
        f"{coqui.note}{_note_of_buckets(export)}"
        f"For Coqui, with sample_rate={rate}{embedding}: BaseDatasetConfig({arguments})\n"
        f"For VITS's {script}, in its config's data: {json.dumps(vits, ensure_ascii=False)}\n"
        "For Matcha-TTS, in its data config, before running matcha-data-stats: "
        f"{json.dumps(matcha, ensure_ascii=False)}"
    )


def _write_metadata(export: Export) -> None:
    """List every utterance as `id|text as written|text`, with no header and no quoting."""
    columns = export.store.ids, optional_column(export, RAW_TEXT), export.column("text")
    lines, changed = {}, []
    for name, raw, text in zip(*columns, strict=True):
        lines[name] = f"{file_stem(name)}|{without_bars(raw or text)}|{without_bars(text)}\n"
        if "|" in text or "|" in (raw or ""):
            changed.append(name)
    export.write_lists(Lists({"metadata.csv": export.store}, None, None, ""), lines)
    if changed:
        warn(
            f"A '|' became a space in {plural(len(changed), 'text')} ({some_ids(changed)}), since "
            "metadata.csv and the lists in filelists/ cannot hold one. Those in coqui/ keep it."
        )


def _write_coqui_lists(export: Export) -> Lists:
    """Write lists for the formatter `coqui`. The formatter `ljspeech` knows no speakers."""
    columns = export.store.ids, export.column("text"), export.column("speaker")
    lines = {
        name: csv_line(wave_name(name), one_line(text), speaker)
        for name, text, speaker in zip(*columns, strict=True)
    }
    lists = split_lists(export, "coqui/train.csv", "coqui/valid.csv", "coqui/{}.csv", hold_out=True)
    export.write_lists(lists, lines, csv_line("audio_file", "text", "speaker_name"))
    return lists


def _write_filelists(export: Export) -> tuple[Lists, int]:
    """Write lists of `path|text` or `path|speaker|text`. Also count the speakers' ids."""
    numbers = export.column("speaker_id")
    has_several = len(set(numbers)) > 1
    lines = {}
    for name, number, text in zip(export.store.ids, numbers, export.column("text"), strict=True):
        fields = [str(number)] if has_several else []
        path = export.final_path(wave_name(name))
        lines[name] = "|".join([path, *fields, without_bars(text)]) + "\n"
    lists = split_lists(
        export, "filelists/train.txt", "filelists/valid.txt", "filelists/{}.txt", hold_out=True
    )
    export.write_lists(lists, lines)
    if not has_several:
        return lists, 1
    write_speakers(export)
    return lists, max(numbers) + 1


def _note_of_buckets(export: Export) -> str:
    least, most = _VITS_BUCKETS
    outside = sum(not least < length // _VITS_HOP <= most for length in export.column("samples"))
    if not outside:
        return ""
    shortest, longest = (n * _VITS_HOP / export.settings.audio.rate for n in _VITS_BUCKETS)
    return (
        f"VITS skips clips that are not between {shortest:.2f} and {longest:.1f} s long, here "
        f"{outside:,}, unless you widen the buckets in its training script.\n"
    )
