"""The clips at 24 kHz, and the lists of phonemes and numbered speakers, that StyleTTS 2 reads."""

import json
from functools import cache

from voxmill._base.errors import DataError, UsageError, listed
from voxmill._exchange.clip_lists import (
    keep_transcribed,
    languages_of,
    split_lists,
    without_bars,
    write_speakers,
    write_waves,
)
from voxmill._exchange.writing import Export, warn, wave_name
from voxmill._recipes.recipe import recipe
from voxmill._text.characters import SpelledSettings

_RATE = 24_000
_MOST_PHONEMES = 510  # PL-BERT has 512 positions, and the loader adds a mark at each end
_SHORTEST = 0.6  # seconds. Below this a clip has under 82 frames, and its whole batch is skipped
_OOD_LENGTH = 50
_STRESS = "ˈ"


def write(export: Export) -> str:
    """Write `wavs/`, and lists of `audio|phonemes|speaker`."""
    keep_transcribed(export, "StyleTTS 2", holds_bars=False)
    audio = export.settings.audio
    margin = audio.pad_silence  # the loader adds its own silence
    lengths = export.column("samples")
    export.leave_out(
        [length - 2 * margin < _SHORTEST * audio.rate for length in lengths],
        f"is under {_SHORTEST} s long, so StyleTTS 2 would skip its whole batch",
    )
    phonemes = dict(zip(export.store.ids, _phonemes_of(export), strict=True))
    export.leave_out(
        [not 0 < len(each) <= _MOST_PHONEMES for each in phonemes.values()],
        f"has no phonemes, or more than the {_MOST_PHONEMES} that StyleTTS 2 takes. Cut long ones "
        "with `voxmill segment`",
    )
    numbers = export.column("speaker_id")
    lines = {
        name: f"{wave_name(name)}|{phonemes[name]}|{number}\n"
        for name, number in zip(export.store.ids, numbers, strict=True)
    }
    lists = split_lists(export, "train_list.txt", "val_list.txt", "{}_list.txt", hold_out=True)
    if lists.training and len(lists.parts[lists.training]) < 2:
        raise DataError("StyleTTS 2 needs at least 2 utterances to train on. Export more.")
    write_waves(export, rate=_RATE, margin=margin)
    export.write_lists(lists, lines)
    write_speakers(export)
    if not lists.training or not lists.validation:
        return lists.note.rstrip()
    note = lists.note
    if audio.rate < _RATE:
        note += (
            f"The clips were resampled from {audio.rate:,} Hz. If the recordings have a higher "
            f"rate, prepare the store with audio.rate={_RATE}.\n"
        )
    # The loader draws from all lines but the last until one has `min_length`, if need be for ever.
    drawn = list(lists.parts[lists.training].ids)[:-1]
    settings = {
        "train_data": export.final_path(lists.training),
        "val_data": export.final_path(lists.validation),
        "root_path": export.final_path(),
        "OOD_data": export.final_path(lists.training),
        "min_length": min(_OOD_LENGTH, max(len(phonemes[name]) for name in drawn)),
    }
    if len(set(numbers)) > 1:
        note += "It has several speakers, so set model_params.multispeaker to true.\n"
    return (
        f"{note}OOD_data is best a list of other texts' phonemes, as Data/OOD_texts.txt is for "
        "English. In StyleTTS 2's config, set:\n"
        f"data_params: {json.dumps(settings, ensure_ascii=False)}"
    )


def _phonemes_of(export: Export) -> list[str]:
    """Return each row's phonemes: its tokens, its text if that is IPA, or else eSpeak's reading."""
    store, own = export.store, SpelledSettings.of(export.settings.text)
    if own and own.notation == "styletts2" and "tokens" in export.features:
        phonemes = [store.recipe.decode(row["tokens"]) for row in store]
        if added := set().union(*phonemes).difference(recipe("styletts2").symbols):
            warn(
                f"StyleTTS 2 drops {listed([repr(each) for each in sorted(added)])}, unless you "
                "add to the symbols in its meldataset.py, and to n_token in its config."
            )
        return phonemes
    texts = [without_bars(text) for text in export.column("text")]
    languages = languages_of(export)
    is_ipa = 2 * sum(_STRESS in text for text in texts) > len(texts)
    if not is_ipa and None in languages:
        raise UsageError(
            f"StyleTTS 2 needs phonemes, and the language of {store.ids[languages.index(None)]!r} "
            "is not known. Prepare the store with text.language, as in text.language=de."
        )
    as_written = {"text.front_end": "characters", "text.notation": None, "text.symbols": "vits"}
    reader_for = cache(
        lambda language: recipe("styletts2", as_written if is_ipa else {"text.language": language})
    )
    phonemes = []
    for name, text, language in zip(store.ids, texts, languages, strict=True):
        reader = reader_for(language)
        try:
            phonemes.append(reader.decode(reader.encode(text)))
        except DataError as error:
            raise DataError(
                f"The text of {name!r} cannot be put in StyleTTS 2's symbols. {error} To do so, "
                "prepare the store with the recipe styletts2, whose phonemes are exported as "
                "they are."
            ) from None
    return phonemes
