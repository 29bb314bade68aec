"""Languages as people write them, turned into codes and matched with a front end's own names.

A code is a BCP 47 tag in small letters, such as `de` or `en-us`. langcodes has the registry.
"""

import re
from collections.abc import Collection, Sequence
from functools import cache, lru_cache

import pyarrow as pa
import pyarrow.compute as pc

LANGUAGE = "language"  # the column
UNDETERMINED = "und"  # ISO 639's code, for a text whose language is not known

_COLUMNS = (LANGUAGE, "locale", "lang")
_NO_LANGUAGE = ("", "-", "?", "n/a", "none", "null", "unknown", UNDETERMINED)
_REMEMBERED = 2**12
_NAME_AND_REGION = re.compile(r"(.+?) ?\((.+)\)")
_TAG = re.compile("[a-z]{2,3}(?:-[a-z0-9]+)*")
_NO_REGION = re.compile("[a-z]+-[a-z]{3}")  # as in en-usa, which must not pass for plain en
_POSIX_ENDING = re.compile(r"\.utf-?8$")
# Usual names that the registry has only in a longer form, or not at all.
_NAMES = {
    "american english": "en-us",
    "brazilian portuguese": "pt-br",
    "british english": "en-gb",
    "cantonese chinese": "yue",
    "farsi": "fa",
    "greek": "el",
    "mandarin": "cmn",
    "myanmar": "my",
    "nynorsk": "nn",
    "slovene": "sl",
}
# Countries' codes and the like, which lists such as GPT-SoVITS's have, and which are no language's.
_NAMES |= {"cn": "zh", "cz": "cs", "dk": "da", "gr": "el", "jp": "ja", "sp": "es", "ua": "uk"}
_CANTONESE = "zh-hk"  # as Common Voice calls it


@lru_cache(_REMEMBERED)
def language_code(written: str) -> str:
    """Return "en-us" for `en_US`, and "de" for `DE`, `deu` or `German`.

    What names no language is only tidied, since a front end may have names of its own.
    """
    tag = _POSIX_ENDING.sub("", " ".join(written.lower().split())).replace("_", "-")
    first, dash, rest = tag.partition("-")
    if not _TAG.fullmatch(tag):
        first = ""
    if first in ("en", UNDETERMINED):
        return tag
    if tag == "zh-yue":
        return "yue"
    if language := _shortest_code(first):
        return language + dash + rest
    names, regions = _registered("language") | _NAMES, _registered("region")
    if tag not in names and (parts := _NAME_AND_REGION.fullmatch(tag)) and parts[1] in names:
        return f"{names[parts[1]]}-{regions.get(parts[2], parts[2].replace(' ', '-'))}"
    named = names.get(tag) or names.get(tag.replace("-", " "))
    return _shortest_code(named) or named if named else tag


def is_language(code: str) -> bool:
    """Say whether a code starts with that of a language."""
    first = code.partition("-")[0] if _TAG.fullmatch(code) else ""
    return first in ("en", UNDETERMINED) or bool(_shortest_code(first))


@lru_cache(_REMEMBERED)
def base_language(written: str | None) -> str:
    """Return the language without its variety: "en" for `en-GB`, and "zh" for `cmn`."""
    first = language_code(written or UNDETERMINED).partition("-")[0]
    if first in ("en", UNDETERMINED) or not is_language(first):
        return first
    from langcodes import Language

    return "no" if first == "nb" else str(Language.get(first).prefer_macrolanguage().language)


def is_among(written: str, codes: Collection[str]) -> bool:
    """Say whether a language is one of these, in any variety."""
    return base_language(written) in map(base_language, codes)


def best_match(written: str, offered: Collection[str]) -> str | None:
    """Return the name that a front end has for a language, or for the nearest variety of it."""
    if written in offered:
        return written
    code = language_code(written)
    names = {language_code(name): name for name in sorted(offered, reverse=True)}
    parts = code.split("-")
    has_varieties = any(name.startswith(f"{parts[0]}-") for name in names)
    if has_varieties and code not in names and _NO_REGION.fullmatch(code):
        return None
    wanted = ["yue"] if code == _CANTONESE else []
    wanted += ["-".join(parts[:end]) for end in range(len(parts), 1, -1)]
    wanted += [f"{parts[0]}-{parts[-1]}", parts[0], base_language(code)]
    if found := next((names[each] for each in wanted if each in names), None):
        return found
    varieties = [name for name in offered if base_language(name) == base_language(code)]
    return varieties[0] if len(varieties) == 1 else None


@lru_cache(_REMEMBERED)
def script_of(code: str) -> str | None:
    """Return the script that a language is usually written in, such as "cyrillic", if known."""
    from langcodes.data_dicts import LIKELY_SUBTAGS

    first, *others = code.split("-")
    usual = LIKELY_SUBTAGS.get(first) or LIKELY_SUBTAGS.get(base_language(first), "")
    scripts = _registry()["script"]
    named = (scripts[part] for part in (*others, *usual.lower().split("-")) if part in scripts)
    return next((names[0].partition(" ")[0] for names in named), None)


def language_cells(table: pa.Table, column: str | None = LANGUAGE) -> pa.ChunkedArray:
    """Return each row's language as it is written, or null where it names none.

    "language" stands for the columns `language`, `locale` and `lang`. The first that is filled
    decides, but a later one may add the variety, as `en-GB` does to `English`.
    """
    headers = {name.strip().lower(): name for name in reversed(table.column_names)}
    usual = [headers[name] for name in _COLUMNS if name in headers]
    found = pa.chunked_array([pa.nulls(len(table), pa.large_string())])
    for name in usual if column == LANGUAGE else {column} & {*table.column_names}:
        cells = filled(table[name], _NO_LANGUAGE)
        if found.null_count < len(found):
            for first in pc.unique(found).drop_null().to_pylist():
                own = pc.equal(found, first)
                later = pc.unique(cells.filter(own)).drop_null().to_pylist()
                finer = [
                    c for c in later if language_code(c).startswith(f"{language_code(first)}-")
                ]
                refines = pc.and_(own, pc.is_in(cells, pa.array(finer, pa.large_string())))
                found = pc.if_else(refines.fill_null(False), cells, found)
        found = pc.coalesce(found, cells)
    return found


def filled(column: pa.ChunkedArray, blanks: Sequence[str] = ("",)) -> pa.ChunkedArray:
    """Return a column as trimmed strings, with null where a cell says nothing."""
    if pa.types.is_nested(column.type):
        column = pa.chunked_array(
            [[str(c) if c else None for c in column.to_pylist()]], pa.large_string()
        )
    elif pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    cells = pc.utf8_trim_whitespace(column.cast(pa.large_string()))
    return pc.if_else(pc.is_in(pc.utf8_lower(cells), pa.array(blanks, cells.type)), None, cells)


def _shortest_code(subtag: str) -> str | None:
    if not re.fullmatch("[a-z]{2,3}", subtag):
        return None
    from langcodes import Language

    language = Language.get(subtag)
    return language.language if language.is_valid() else None


@cache
def _registered(kind: str) -> dict[str, str]:
    """Return the codes of languages or regions by their English names."""
    codes: dict[str, str] = {}
    for code in sorted(_registry()[kind], key=len):  # "sw" before "swh"
        for name in _registry()[kind][code]:
            codes.setdefault(name, code)
            codes.setdefault(name.partition(" (")[0], code)
    return codes


@cache
def _registry() -> dict[str, dict[str, list[str]]]:
    """Return the names of each language, region and script, by its kind and its code."""
    from langcodes.registry_parser import parse_registry

    kinds: dict[str, dict[str, list[str]]] = {"language": {}, "region": {}, "script": {}}
    for entry in parse_registry():  # type: ignore[no-untyped-call]
        if entry["Type"] in kinds:
            code = entry.get("Preferred-Value", entry["Subtag"]).lower()
            kinds[entry["Type"]].setdefault(code, []).extend(map(str.lower, entry["Description"]))
    return kinds
