"""What a transcript shows: how long it takes to say, and what a recipe's front end loses of it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cache

from msgspec import structs

from voxmill._audit.comparison import TAG
from voxmill._audit.sources import Source
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError
from voxmill._features.base import RAW_TEXT
from voxmill._features.evaluator import Utterance
from voxmill._features.front_ends import build_front_end
from voxmill._features.tokens import TokensFeature
from voxmill._recipes.recipe import evaluator_of, settings_of
from voxmill._text.dictionary import Dictionary
from voxmill._text.fastpitch import FastPitchFrontEnd
from voxmill._text.nemo import strip_accents

# How many letters of an alphabet take as long to say as one character of these scripts.
_WEIGHTS = {"CJK": 3, "HANGUL": 2.4, "ETHIOPIC": 1.9, "HIRAGANA": 1.6, "KATAKANA": 1.6}
_DIGIT = 4
_UNSPOKEN = re.compile(rf"{TAG.pattern}|(?<=[^\W\d])\d\b")  # tags, and tones or stresses
_PHONES = re.compile(r"\{[^}]*\}|\|[^|]*\|")
_WORD = re.compile(r"[a-z]+(?:'[a-z]+)*")


@cache
def _character(character: str) -> tuple[float, int]:
    """Return a character's length in letters, and a number for its script."""
    category = unicodedata.category(character)
    if category[0] not in "LM":
        return _DIGIT * (category == "Nd"), 0
    script = unicodedata.name(character, "CJK").partition(" ")[0]
    weight = _WEIGHTS.get(script, script != "COMBINING")
    family = "CJK" if script in ("HIRAGANA", "KATAKANA") else script
    return weight, int.from_bytes(family[:4].encode())


def spoken_length(text: str) -> tuple[float, int]:
    """Return a text's length in letters, in any script, and a number for its main script."""
    text = unicodedata.normalize("NFKC", _UNSPOKEN.sub("", text))
    lengths = defaultdict[int, float](float)
    for character in set(text):
        weight, script = _character(character)
        lengths[script] += weight * text.count(character)
    return sum(lengths.values()), max(sorted(lengths), key=lengths.__getitem__, default=0)


def _utterance(source: Source, row: int) -> Utterance:
    assert source.recipe is not None
    table = source.table
    normalised = RAW_TEXT in table.column_names and table[RAW_TEXT][row].is_valid
    text = table["text"][row].as_py() or ""
    return Utterance(evaluator_of(source.recipe), text=text, normalised=normalised)


def symbols_in(source: Source, row: int) -> list[str]:
    """Return a row's tokens as symbols, or none if it has none."""
    found = source.feature(TokensFeature)
    if found is None or source.recipe is None or row in source.problems or not source.has_tokens:
        return []
    if source.store is None and not source.table["text"][row].as_py():
        return []
    (name, feature), settings = found, settings_of(source.recipe)
    if source.store is not None:
        ids = source.store[row][name]
    else:
        try:
            ids = _utterance(source, row)[name]
        except DataError:
            return []
        ids = feature.draw(settings, [ids], None)[0] if feature.varies(settings) else ids
    try:
        symbols = source.recipe.symbols
    except UsageError:  # a store that was imported without its model has only the numbers
        symbols = ()
    return [symbols[n] if n < len(symbols) else str(n) for n in ids.tolist()]


def lost_characters(source: Source, rows: Array) -> Iterator[tuple[int, list[str] | DataError]]:
    """Yield what the recipe drops from each row that loses something, or why it refuses the row."""
    found = source.feature(TokensFeature)
    assert found is not None
    if source.store is not None:
        lost = defaultdict(list)
        for notice in source.store.notices.to_pylist():
            if notice["kind"] != "unread":  # which keeps its characters
                lost[notice["id"]].append(notice["item"])
        ids = source.strings("id")
        yield from ((row, lost[ids[row]]) for row in rows.tolist() if ids[row] in lost)
        return
    for row in rows.tolist():
        utterance = _utterance(source, row)
        try:
            utterance[found[0]]
        except DataError as error:
            yield row, error
        else:
            if items := [item for kind, item in utterance.notices[found[0]] if kind != "unread"]:
                yield row, items


def missing_words(source: Source, rows: Array) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's words that the dictionary lacks, even as the stem of a plural."""
    assert source.recipe is not None
    settings = settings_of(source.recipe).text
    assert settings.dictionary is not None
    dictionary = Dictionary(settings.dictionary)
    front_end = build_front_end(structs.replace(settings, dictionary=None))

    @cache
    def is_listed(word: str) -> bool:
        return any(map(dictionary.lists, (word, word.removesuffix("s").removesuffix("'"))))

    for row in rows.tolist():
        text = _PHONES.sub(" ", _utterance(source, row).text)
        if isinstance(front_end, FastPitchFrontEnd):
            text = front_end.clean(text, [])
        words = dict.fromkeys(_WORD.findall(strip_accents(text).lower()))
        if missing := [word for word in words if not is_listed(word)]:
            yield row, missing
