"""Columns that say which channel of its audio a row is spoken on, as in a telephone call."""

import re
from collections import Counter
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from voxmill._audio.clips import Clip, clips_of
from voxmill._audio.streams import MOST_CHANNELS
from voxmill._base.errors import DataError
from voxmill._corpus.corpus import Corpus, with_column
from voxmill._corpus.headers import read_headers
from voxmill._corpus.roles import role_of
from voxmill._storage.paths import AnyPath

KALDI_CHANNEL = "reco2file_and_channel"  # the column in which Kaldi's layout gives a call's side
_LETTERS = "abcdefgh"
_NAMED = {"left": 0, "l": 0, "right": 1, "r": 1} | {each: n for n, each in enumerate(_LETTERS)}
_ONE = re.compile(r"\[?(?:(?:channel|chan|ch|side)[ _-]?)?(?:([0-9]{1,2})(?:[.,]0+)?|([a-z]+))\]?")
_SEVERAL = re.compile(r"\[?[0-9]{1,2}(, ?[0-9]{1,2})+\]?")
_ALL_CHANNELS = {"", "nan", "na", "n/a", "none", "null", "-"}
_ALL_CHANNELS |= {"average", "all", "both", "mix", "mixed", "mono", "stereo"}
_NEMO = "channel_selector"  # from 0
_DEFINED = (_NEMO, KALDI_CHANNEL)  # these can mean nothing else
_ADVICE = (
    "Write A for the first channel and B for the second, or rename the column to have them "
    "averaged."
)


class _Cell(NamedTuple):
    """A value of a channel column, parsed. With neither field, it names no one channel."""

    number: int | None = None  # from 0, or from 1
    channel: int | None = None  # from 0, as a letter or a side is


class _Case(NamedTuple):
    """A value as written, with its audio's number of channels. Rows are decided case by case."""

    value: str
    channels: int


def channel_columns(names: list[str]) -> list[str]:
    """Name the corpus's own columns that may choose channels."""
    own = {name for name in names if role_of(name.removeprefix("corpus_")) == "channel"}
    return [name for name in names if name in own - {"audio_channel"} or name == KALDI_CHANNEL]


def with_channels(corpus: Corpus, sizes: list[int], channel: int | None) -> Corpus:
    """Fill `audio_channel` from the corpus's own columns. `sizes` count each named path's rows.

    `channel` is the recipe's, which `with_default_channel` gives to the rows that are left.
    """
    table = corpus.table
    if not (names := channel_columns(table.column_names)):
        return corpus
    if "audio_channel" not in table.column_names:
        table = table.append_column("audio_channel", pa.nulls(len(table), pa.int64()))
    tables = []
    for size, end in zip(sizes, accumulate(sizes), strict=True):  # each may number in its own way
        part = replace(corpus, table=table.slice(end - size, size))
        for name in names:
            part = _apply_column(part, name, has_default=channel is not None)
        tables.append(part.table)
    table = pa.concat_tables(tables).combine_chunks()
    if table["audio_channel"].null_count == len(table):
        table = table.drop_columns("audio_channel")
    if KALDI_CHANNEL in names:
        table = table.drop_columns(KALDI_CHANNEL)
    return replace(corpus, table=table)


def with_default_channel(corpus: Corpus, channel: int | None) -> Corpus:
    """Give a channel to each row that names none. Its id must be settled before."""
    if channel is None or not corpus.has_audio:
        return corpus
    table = corpus.table
    has_own = "audio_channel" in table.column_names
    own = table["audio_channel"] if has_own else pa.nulls(len(table), pa.int64())
    return replace(corpus, table=corpus.with_column("audio_channel", own.fill_null(channel)))


def _apply_column(corpus: Corpus, column: str, *, has_default: bool) -> Corpus:
    """Give rows the channels that one column names, if its values and the audio show it to."""
    table = corpus.table
    cells = pc.utf8_trim_whitespace(table[column].cast(pa.large_string())).fill_null("")
    is_open = pc.and_(table["audio_channel"].is_null(), table["problem"].is_null())
    rows = zip(cells.to_pylist(), clips_of(table), is_open.to_pylist(), strict=True)
    asked = {
        row: (value, Clip(*clip.source))
        for row, (value, clip, wanted) in enumerate(rows)
        if wanted and value.lower() not in _ALL_CHANNELS
    }
    values = Counter(value for value, _ in asked.values())
    names = sum(n for v, n in values.items() if _parse(v) == _Cell() and not _SEVERAL.fullmatch(v))
    if 2 * names > len(asked) and column not in _DEFINED:
        _refuse_names(corpus, column, asked)
        return corpus
    counts = _count_channels(corpus.root, list(dict.fromkeys(c for _, c in asked.values())))
    least = 2 if column == KALDI_CHANNEL else 1  # it names a side even if the file has only that
    cases = {row: _Case(v, counts[c]) for row, (v, c) in asked.items() if counts[c] >= least}
    tally = Counter(cases.values())
    if not tally or (column not in _DEFINED and not _chooses_channels(tally)):
        return corpus
    first = _first_number(corpus, column, cases)
    outcomes = {case: _channel_or_problem(column, case, first) for case in tally}
    channels, problems = table["audio_channel"].to_pylist(), table["problem"].to_pylist()
    for row, case in cases.items():
        channels[row], problems[row] = outcomes[case]
    table = _with_letters_in_ids(table, {row: channels[row] for row in cases})
    for row, case in cases.items():
        if has_default and case.channels == 1:  # it has named the only channel that it has
            channels[row] = 0
    table = with_column(table, "audio_channel", pa.array(channels, pa.int64()))
    table = with_column(table, "problem", pa.array(problems, pa.large_string()))
    return replace(corpus, table=table)


def _with_letters_in_ids(table: pa.Table, channels: dict[int, int | None]) -> pa.Table:
    """Where a file's name would be the id of several channels, all but the first gain a letter."""
    ids, is_file_name = table["id"].to_pylist(), table["id_is_file_name"].to_pylist()
    named = {row: n for row, n in channels.items() if n is not None and is_file_name[row]}
    firsts = {ids[row]: named[row] for row in sorted(named, key=named.__getitem__, reverse=True)}
    endings = [""] * len(ids)
    for row, channel in named.items():
        if channel != firsts[ids[row]]:
            endings[row] = f"-{_LETTERS[channel].upper() if channel < len(_LETTERS) else channel}"
    more, nothing = pa.array(endings, pa.large_string()), pa.scalar("", pa.large_string())
    for name in ("id", "shared_name"):
        table = with_column(table, name, pc.binary_join_element_wise(table[name], more, nothing))
    return table


def _parse(value: str) -> _Cell:
    match = _ONE.fullmatch(value.lower())
    if match and match[1] and int(match[1]) <= MOST_CHANNELS:
        return _Cell(number=int(match[1]))
    return _Cell(channel=_NAMED.get(match[2]) if match else None)


def _chooses_channels(tally: Counter[_Case]) -> bool:
    """Tell a choice of channel from a count, a station's number, or a note on mono files."""
    several = {case: n for case, n in tally.items() if case.channels > 1}
    is_count = all(_parse(value).number == channels for value, channels in tally)
    beyond = sum(n for (v, channels), n in several.items() if (_parse(v).number or 0) > channels)
    varies = len({case.channels for case in tally}) > 1
    return 2 * beyond < sum(several.values()) and not (is_count and varies)


def _first_number(corpus: Corpus, column: str, cases: dict[int, _Case]) -> int:
    """Return 0 if some row has 0, and 1 if some row has its audio's number of channels."""
    if column == _NEMO:
        return 0
    examples = {case: row for row, case in reversed(cases.items()) if case.channels > 1}
    numbers = {case: n for case in examples if (n := _parse(case.value).number) is not None}
    zero = next((case for case, n in numbers.items() if n == 0), None)
    last = next((case for case, n in numbers.items() if n == case.channels), None)
    may_be_counts = all(n == case.channels for case, n in numbers.items())

    def describe(case: _Case) -> str:
        where = corpus.place(examples[case])
        return f"{where}: its {column} is {case.value}, and its audio has {case.channels} channels"

    if zero and last:
        raise DataError(
            f"{describe(last)}, so they are numbered from 1, but {corpus.place(examples[zero])} "
            "has 0. Number them all alike, or write A for the first channel and B for the second."
        )
    if zero or not numbers:
        return 0
    if (last and not may_be_counts) or column == KALDI_CHANNEL:
        return 1
    doubt = "is a channel or a count of them" if last else "counts from 0 or from 1"
    example = describe(last or next(iter(numbers)))
    raise DataError(f"{example}. Nothing shows whether that {doubt}. {_ADVICE}")


def _channel_or_problem(column: str, case: _Case, first: int) -> tuple[int | None, str | None]:
    """Return the channel to take, if one must be taken, or else the rows' problem."""
    number, channel = _parse(case.value)
    if _SEVERAL.fullmatch(case.value):
        listed = sorted(int(each) for each in re.findall("[0-9]+", case.value))
        if listed in ([*range(case.channels)], [*range(1, case.channels + 1)]):
            return None, None
    channel = channel if number is None else number - first
    if channel is None or not 0 <= channel < case.channels:
        has = "one channel" if case.channels == 1 else f"{case.channels}"
        return None, (
            f"its {column} is {case.value[:40]!r}, which is not one channel of its audio: that has "
            f"{has}. Write A for the first and B for the second, or nothing for their mean"
        )
    return channel if case.channels > 1 else None, None


def _refuse_names(corpus: Corpus, column: str, asked: dict[int, tuple[str, Clip]]) -> None:
    """Names such as a YouTube channel's choose nothing, unless one recording has several."""
    firsts: dict[Clip, str] = {}
    others = {}  # for each recording, a row whose name is not that of its first
    for row, (value, clip) in asked.items():
        if firsts.setdefault(clip, value) != value:
            others[clip] = row
    for clip, count in _count_channels(corpus.root, list(others)).items():
        if count > 1:
            raise DataError(
                f"{corpus.place(others[clip])}: its {column} is {asked[others[clip]][0][:40]!r}, "
                f"and another row of {clip.name} has {firsts[clip][:40]!r}. {_ADVICE}"
            )


def _count_channels(root: AnyPath, sources: list[Clip]) -> dict[Clip, int]:
    """Count each source's channels. One that cannot be read has 0, and is rejected later."""
    headers = read_headers(root, sources)
    return {clip: headers[clip].channels if clip in headers else 0 for clip in sources}
