"""Telling what a list's columns are from their contents, where no header says."""

import logging
import re
from collections.abc import Callable

from voxmill._base.errors import DataError
from voxmill._corpus.columns import role_of
from voxmill._corpus.folders import split_audio_name
from voxmill._storage.paths import AnyPath

_WORD = re.compile(r"[^\W\d]+")
_NUMBER = re.compile(r"[-+]?[0-9]+([.,][0-9]+)?")
_FRACTION = re.compile(r"[.,]0*[1-9]")
_SENTENCE = re.compile(r"(\s.*?){3}|[.!?。]$")
_SPEECH = re.compile(r"[\s\u2e80-\U0003ffff]|[.!?]$")  # spaces, a script without them, or a stop


def name_columns(
    path: AnyPath, header: list[str] | None, sample: list[list[str]]
) -> tuple[list[str], list[str]]:
    """Return the columns' names, and those of them that must hold a number in every row."""
    width = len(header or (sample[0] if sample else "x"))
    columns = [[row[at].strip() for row in sample if row[at].strip()] for at in range(width)]
    names = [name or f"column_{at + 1}" for at, name in enumerate(header or [""] * width)]
    names = [
        name if name not in names[:at] else f"{name}_{at + 1}" for at, name in enumerate(names)
    ]
    roles = set(map(role_of, names))
    free = [at for at in range(width) if role_of(names[at]) is None]

    def mostly(at: int, test: Callable[[str], object]) -> bool:
        return 2 * sum(bool(test(value)) for value in columns[at]) > len(columns[at])

    def assign(name: str, candidates: list[int]) -> int | None:
        for at in candidates[:1]:
            names[at] = name
            free.remove(at)
        return candidates[0] if candidates else None

    if "audio" not in roles:
        files = [at for at in free if mostly(at, lambda value: split_audio_name(value)[1])]
        named = [at for at in free if not header or header[at]]
        if (
            assign("audio", files or ([] if "id" in roles else named[:1]))
            and not header
            and free[0] == 0
        ):
            assign(
                "id",
                [0] * (len(set(columns[0])) == len(columns[0]) and not mostly(0, _SPEECH.search)),
            )
    if header:
        if not roles & {"text", "normalised"}:
            assign("text", [at for at in free if mostly(at, _SPEECH.search)])
        return names, []
    assign(
        "pitch_file",
        [at for at in free if mostly(at, lambda v: v.lower().endswith((".pt", ".npy")))],
    )
    if len(free) > 1:
        assign(
            "phones",
            [at for at in free if mostly(at, re.compile(r"\{[^{}]*\}").fullmatch)][: len(free) > 2],
        )
    numbers = [at for at in free if mostly(at, _NUMBER.fullmatch)]
    words = [at for at in free if at not in numbers] or free[:1]
    spoken = [at for at in words if mostly(at, _SPEECH.search)]
    varied = max((len(set(columns[at])) for at in spoken or words), default=0)
    text = assign("text", [at for at in spoken or words if 2 * len(set(columns[at])) > varied])
    if (
        text is not None
        and text + 1 in words
        and _follows(path, sample, text, varied, text + 1 in spoken)
    ):
        assign("normalised", [text + 1])
    whole = [at for at in free if at in numbers and not any(map(_FRACTION.search, columns[at]))]
    names_someone = [at for at in free if columns[at] and not mostly(at, _SENTENCE.search)]
    speaker = assign("speaker", [at for at in names_someone if at in whole or at not in numbers])
    assign("duration", [at for at in free if at in numbers and at not in whole])
    if text is None and width == 1 and mostly(0, lambda v: " " in v and not split_audio_name(v)[1]):
        raise DataError(
            f"{path} does not name clips. If it is plain text, prepare it with the recipe lm."
        )
    return names, ["speaker"] * (speaker in whole)


def _follows(path: AnyPath, sample: list[list[str]], text: int, varied: int, spoken: bool) -> bool:
    """Say whether the column after the text is that text normalised, as in LJ Speech."""
    pairs = [(row[text], row[text + 1]) for row in sample if row[text + 1].strip()]
    words = [[set(_WORD.findall(field.lower())) for field in pair] for pair in pairs]
    if 2 * sum(bool(a & b) or not a for a, b in words) >= len(words):
        return True
    if not spoken or 2 * len({second for _, second in pairs}) <= varied:
        return False
    logging.getLogger("voxmill").warning(
        f"{path}: field {text + 2}, as in {pairs[0][1][:60]!r}, is taken as the normalised text, "
        "though it does not resemble the one before. If that is wrong, add a header."
    )
    return True
