"""The clips and `metadata.csv` that Piper trains on."""

import re
import shlex
from collections import Counter

from voxmill._base.errors import UsageError, listed
from voxmill._exchange.clip_lists import (
    csv_line,
    keep_transcribed,
    languages_of,
    one_line,
    split_lists,
    write_waves,
)
from voxmill._exchange.writing import Export, warn, wave_name
from voxmill._text.espeak import voice_for

_BATCH_SIZE = 32
_VALIDATION_SHARE, _TEST_CLIPS = 0.1, 5  # what the trainer takes from its one list


def write(export: Export) -> str:
    """Write `wavs/`, and lists of `audio|text` or `audio|speaker|text`."""
    keep_transcribed(export, "Piper")
    speakers = export.column("speaker")
    has_several = len(set(speakers)) > 1
    lines = {}
    for name, speaker, text in zip(export.store.ids, speakers, export.column("text"), strict=True):
        fields = [speaker] if has_several else []
        lines[name] = csv_line(wave_name(name), *fields, one_line(text))
    write_waves(export)
    lists = split_lists(
        export, "metadata.csv", "metadata_valid.csv", "metadata_{}.csv", hold_out=False
    )
    export.write_lists(lists, lines)
    if not lists.training:
        return lists.note.rstrip()
    training = Export(lists.parts[lists.training], export.folder, export.progress)
    note = lists.note
    if lists.validation:
        note += f"Piper validates on a part of its one list, and is not given {lists.validation}.\n"
    voice = _espeak_voice(training)
    if voice is None:
        note += "For LANGUAGE, put one that `espeak-ng --voices` lists.\n"
    # It drops a last batch that is not full, which in a small corpus is the only one.
    count = len(training.store)
    kept = max(1, count - int(count * _VALIDATION_SHARE) - _TEST_CLIPS)
    flags = {
        "--data.voice_name": export.folder.parent.resolve().name,
        "--data.csv_path": export.final_path(lists.training),
        "--data.audio_dir": export.final_path(),
        "--data.espeak_voice": voice or "LANGUAGE",
        # Its cache goes by a row's number and text, so another export's would give other audio.
        "--data.cache_dir": export.final_path("cache"),
        "--data.config_path": export.final_path("config.json"),
        "--data.batch_size": min(_BATCH_SIZE, kept),
        "--model.sample_rate": export.settings.audio.rate,
        "--model.num_speakers": len(set(training.column("speaker"))),
    }
    words = (str(word) for pair in flags.items() for word in pair)
    return f"{note}Train with: python3 -m piper.train fit {shlex.join(words)}"


def _espeak_voice(export: Export) -> str | None:
    """Name the voice for the commonest language, since Piper reads every text with one."""
    counts = Counter(filter(None, languages_of(export)))
    if not counts:
        return None
    if len(counts) > 1:
        warn(
            f"The texts are in {listed(sorted(counts))}, but Piper reads them all in one language. "
            "Prepare a store for each."
        )
    language = counts.most_common(1)[0][0]
    if language == "en":  # which eSpeak takes for British, unlike most of Piper's checkpoints
        return "en-us"
    try:
        return re.split(r"[/\\]", voice_for(language).decode())[-1].lower()
    except UsageError:  # eSpeak NG lacks the language, or is not installed
        return None
