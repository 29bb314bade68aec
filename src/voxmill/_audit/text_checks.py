"""The checks of the transcripts. Each reads the measurements, and yields flags and notes."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache

import numpy as np

from voxmill._alignment.aligning import DOUBTFUL, MISMATCHED
from voxmill._audit.checks import (
    Flag,
    FlagsAndNotes,
    Unchecked,
    check,
    groups,
    norm_of,
    speakers_centres,
    worst_first,
)
from voxmill._audit.measuring import Measurements
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError
from voxmill._recognition.comparing import compare, word_diff
from voxmill._text.nemo import strip_accents

_USUAL_PACE = 15  # letters a second, for a corpus too small to tell its own
_SLACK = 0.5  # seconds, added to both lengths, since a word or two may be said at any pace
_LEAST_MISFIT, _MOST_MISFIT = 0.33, 0.58  # logs of the ratio of those lengths, at the limit
_LISTED = 10  # characters or words in one finding
_PHONES = re.compile(r"\{[^}]*\}|\|[^|]*\|")
_WORD = re.compile(r"[a-z]+(?:'[a-z]+)*")
_UNSPOKEN_MARKS = "\"'`,.;:!?¡¿…、。，；：！？"


def pace(found: Measurements) -> Array:
    """Return letters a second of speech, or of the whole clip if that is all that is known."""
    letters = found.of_speech("letters")
    return np.asarray(np.where(letters > 0, letters, np.nan) / _speaking_time(found))


def _speaking_time(found: Measurements) -> Array:
    return np.where(np.isnan(found["speech"]), found["seconds"], found["speech"])


def _pace_flags(found: Measurements, sign: int) -> FlagsAndNotes:
    """Flag texts that would take much longer to say than their audio lasts, or with -1 less."""
    own, seconds = pace(found), _speaking_time(found)
    usual = np.full(len(own), float(_USUAL_PACE))
    margin = np.full(len(own), np.log(3))

    def excess(rows: Array | slice) -> Array:
        needed = own[rows] * seconds[rows] / usual[rows]
        return np.asarray(np.log((needed + _SLACK) / (seconds[rows] + _SLACK)))

    for rows in groups(found["script"], own, least=4):
        speakers = found.speakers[1][rows]
        usual[rows] = np.exp(speakers_centres(np.log(own[rows]), speakers, reach=0.6))
        doubt = 0.3 if sign > 0 else 0.6  # a speaker can slow down further than hurry
        least = _LEAST_MISFIT + doubt / np.maximum(np.bincount(speakers)[speakers], 3)
        margin[rows] = np.maximum(least, norm_of(excess(rows)).margin(0, _MOST_MISFIT))
    beyond = sign * excess(slice(None))
    for row in worst_first(beyond > margin, beyond):
        detail = f"Its text has {own[row]:.1f} letters for each second of speech"
        yield Flag(row, own[row], f"{detail}, where {usual[row]:.1f} is usual.")


@check("Text too long", "See whether the audio is cut short, or the text is another clip's.")
def text_too_long(found: Measurements) -> FlagsAndNotes:
    return _pace_flags(found, 1)


@check("Text too short", "See whether words are missing, or the text is another clip's.")
def text_too_short(found: Measurements) -> FlagsAndNotes:
    return _pace_flags(found, -1)


@check(
    "Text does not fit",
    "Listen for words that are missing or added, or see whether the text is another clip's.",
)
def misaligned(found: Measurements) -> FlagsAndNotes:
    scores = found["alignment_score"]
    if (usual := np.nanmedian(scores)) < DOUBTFUL:
        said = f"Most texts do not fit their audio: the usual score is {usual:.2f}."
        yield Unchecked(f"{said} {MISMATCHED}")
        return
    for row in worst_first(scores < DOUBTFUL, -scores):
        detail = f"Its alignment scores {scores[row]:.2f}, where {usual:.2f} is usual."
        yield Flag(
            row, scores[row], detail if scores[row] else "Its text cannot be aligned with it."
        )


@check("No text", "Add its transcript, or leave it out.")
def no_text(found: Measurements) -> FlagsAndNotes:
    for row in np.flatnonzero(found["letters"] == 0).tolist():
        yield Flag(row, 0, "Its text has no words." if found.texts[row] else "It has no text.")


def _is_unspoken(item: str) -> bool:
    """Say whether an item is punctuation that nobody says aloud."""
    return all(
        c in _UNSPOKEN_MARKS
        or c.isspace()
        or unicodedata.category(c) in ("Pi", "Pf", "Ps", "Pe", "Pd")
        for c in item
    )


def _listed(items: list[str]) -> str:
    distinct = list(dict.fromkeys(items))
    more = f" and {len(distinct) - _LISTED} more" if len(distinct) > _LISTED else ""
    return ", ".join(map(repr, distinct[:_LISTED])) + more


@check("Dropped characters", "Spell them out, or choose a recipe for this language.")
def dropped_characters(found: Measurements) -> FlagsAndNotes:
    unspoken = Counter[str]()
    for row, lost in _lost_characters(found):
        if isinstance(lost, DataError):
            yield Flag(row, None, f"The recipe refuses it: {lost}.")
            continue
        unspoken.update(filter(_is_unspoken, lost))
        if spoken := [item for item in lost if not _is_unspoken(item)]:
            yield Flag(row, len(spoken), f"The recipe has no token for {_listed(spoken)}.")
    if unspoken:
        commonest = [item for item, _ in unspoken.most_common()]
        yield f"The recipe drops some punctuation: {_listed(commonest)}."


def _lost_characters(found: Measurements) -> Iterator[tuple[int, list[str] | DataError]]:
    """Yield what the recipe drops from each row that has a text, or why it refuses the row."""
    source = found.source
    rows = np.flatnonzero(found["letters"] > 0).tolist()
    if source.store is not None:
        lost = defaultdict(list)
        for notice in source.store.notices.to_pylist():
            if notice["kind"] != "unread":  # which keeps its characters
                lost[notice["id"]].append(notice["item"])
        yield from ((row, lost[found.ids[row]]) for row in rows)
        return
    name = source.tokens_name
    assert name is not None
    for row in rows:
        utterance = source.utterance(row)
        try:
            utterance[name]
        except DataError as error:
            yield row, error
        else:
            yield row, [item for kind, item in utterance.notices[name] if kind != "unread"]


@check(
    "Not in the dictionary",
    "Fix the spelling, or add the words. Until then they are spelled with letters.",
)
def missing_words(found: Measurements) -> FlagsAndNotes:
    """Flag words that the dictionary lacks, even as the stem of a plural."""
    encoder = found.source.settings.text.encoder()
    dictionary = encoder.dictionary
    assert dictionary is not None

    @cache
    def is_listed(word: str) -> bool:
        return any(map(dictionary.lists, (word, word.removesuffix("s").removesuffix("'"))))

    for row in np.flatnonzero(found["letters"] > 0).tolist():
        text = encoder.clean(_PHONES.sub(" ", found.source.utterance(row).text), [])
        words = dict.fromkeys(_WORD.findall(strip_accents(text).lower()))
        if missing := [word for word in words if not is_listed(word)]:
            yield Flag(row, len(missing), f"The dictionary lacks {_listed(missing)}.")


@check(
    "Transcript disagrees",
    "Listen, and fix the transcript. If most differ, try a model that knows the language.",
)
def asr(found: Measurements) -> FlagsAndNotes:
    share = found["disagreement"]
    norm = norm_of(share)
    limit = min(norm.centre + norm.margin(0.2, 0.5), 0.6) if len(found.heard) >= 4 else 0.35
    for row in worst_first(share > limit, share):
        changes = word_diff(compare(found.texts[row], found.heard[row])[1])
        yield Flag(row, share[row], f"{share[row]:.0%} differs from what was heard: {changes}")
