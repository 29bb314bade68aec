"""Saying how a corpus was understood, and where its text may be if none was found."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._audio.clips import clips_of
from voxmill._base.errors import DataError, UsageError, plural, printable
from voxmill._corpus.audio_names import AudioListing, is_audio_name
from voxmill._corpus.corpus import RESERVED_COLUMNS, UNNAMED_SPEAKER, Corpus
from voxmill._corpus.locate import MOST_DEPTH
from voxmill._corpus.roles import role_of
from voxmill._formats.timed import read_cues
from voxmill._storage.folders import FolderCache
from voxmill._storage.paths import AnyPath
from voxmill._storage.reading import is_file_column

JOINED = "joined"  # beside the roles: what else a joined table gave
_LIKE_SPEAKERS = "speaker_columns"  # and, where none is named, what could be
_WITHOUT = {
    "audio": "none",
    "text": "none",
    "speaker": "none: the corpus counts as one speaker",
    "split": "none",
    "times": "none: each row is a whole clip",
}
_HOLDS_NO_TEXT = re.compile(
    r"(?i)(\.|readme|licen[cs]e|copying|changelog|notice).*|.*\.(png|jpe?g|gif|svg|np[yz]|pth?|pkl|"
    r"h5|ark|scp|bin|zip|tar|tgz|py|sh|ipynb|md|toml|log|lock|md5|rttm|uem|phn)(\.gz)?"
)
_NO_SPEAKER = re.compile("(?i)corpus_.*|lang(uage)?|locale|gender|sex|age|accent|emotion|label")
_FEW = 3  # names, or ways of reading a role, before the rest are only counted
_SAMPLED = 1000  # rows, by which a column is judged
_WIDTH = 80  # of a value in the sample row


def with_understood(corpus: Corpus, name: str, roles: Mapping[str, str]) -> Corpus:
    """Record that something besides its lists, such as a setting, gave a corpus these roles."""
    return replace(corpus, understood=[*corpus.understood, (name, roles)])


def understanding_of(corpus: Corpus) -> dict[str, Any]:
    """Return where each role came from, or None if no row has it, and a sample row."""
    found: dict[str, Any] = {}
    rows = corpus.table["problem"].is_null().to_numpy()
    has = {role: mask & rows for role, mask in _rows_with_roles(corpus.table).items()}
    for role, mask in has.items():
        sources = _sources(corpus, role) or f"the layout {corpus.layout}"
        if role != "times" and (lacking := int(rows.sum() - mask.sum())):
            sources += f"; none in {plural(lacking, 'row')}"
        found[role] = sources if mask.any() else None
    if joined := _sources(corpus, JOINED):
        found[JOINED] = joined
    elif not found["speaker"] and (names := _columns_like_speakers(corpus)):
        found[_LIKE_SPEAKERS] = names
    fullest = np.sum([rows, *has.values()], axis=0).argmax()
    found["sample"] = _sample(corpus, int(fullest))
    return found


def describe_understanding(found: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Return a label and a printable line for each thing that `understanding_of` found."""
    without = dict(_WITHOUT)
    if names := found.get(_LIKE_SPEAKERS):
        options = (f"--column {shlex.quote(f'speaker={name}')}" for name in names[:_FEW])
        without["speaker"] += f". If a column names the speakers, give {' or '.join(options)}"
    rows = [(f"{role.title()} from", found[role] or none) for role, none in without.items()]
    if JOINED in found:
        rows.append(("Joined", found[JOINED]))
    cells = {key: value for key, value in found["sample"].items() if value not in (None, "")}
    rows.append(("Sample row", ", ".join(f"{key} {_shown(cells[key])}" for key in cells)))
    return [(label, printable(line)) for label, line in rows]


def _columns_like_speakers(corpus: Corpus) -> list[str]:
    """Name the columns under a header that have a few short values, which repeat."""
    if not any("column '" in words for _, roles in corpus.understood for words in roles.values()):
        return []
    found = []
    for name, values in zip(corpus.table.column_names, corpus.table.columns, strict=True):
        is_other = name in RESERVED_COLUMNS or role_of(name) or _NO_SPEAKER.fullmatch(name)
        if not is_other and values.type in (pa.large_string(), pa.int64()):
            first = values[: 10 * _SAMPLED].cast(pa.large_string())
            is_short = (pc.max(pc.utf8_length(first)).as_py() or 0) <= _WIDTH // 2
            if is_short and 1 < pc.count_distinct(values).as_py() <= max(2, len(values) // 2):
                found.append(name)
    return found


def _shown(value: str | float) -> str:
    if not isinstance(value, str):
        return str(round(value, 3))
    half = _WIDTH // 2
    return repr(value if len(value) <= _WIDTH else f"{value[:half]}...{value[-half:]}")


def _rows_with_roles(table: pa.Table) -> dict[str, Any]:
    def has(name: str, nothing: Any = None) -> Any:
        if name not in table.column_names:
            return np.zeros(len(table), bool)
        own = table[name].is_valid() if nothing is None else pc.not_equal(table[name], nothing)
        return own.fill_null(False).to_numpy()

    return {
        "audio": has("audio_file") | has("audio_command"),
        "text": has("text", ""),
        "speaker": has("speaker", UNNAMED_SPEAKER),
        "split": has("split"),
        "times": has("audio_start"),
    }


def _sources(corpus: Corpus, role: str) -> str:
    """Name the parts that gave a role, with those that say the same together."""
    groups: dict[str, list[str]] = {}
    for name, roles in corpus.understood:
        if role in roles:
            groups.setdefault(roles[role], []).append(name or "the rows")
    said = [f"{_some(names)}: {words}" for words, names in groups.items()]
    if len(said) > _FEW + 1:  # the last is kept, as it may have replaced the others
        said[_FEW - 1 : -1] = [f"{len(said) - _FEW:,} other ways"]
    return "; ".join(said)


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _FEW:,} more" if len(names) > _FEW else ""
    return ", ".join(names[:_FEW]) + more


def _sample(corpus: Corpus, row: int) -> dict[str, Any]:
    table = corpus.table.slice(row, 1)
    (cells,), (clip,) = table.to_pylist(), clips_of(table)
    is_spooled = corpus.spool is not None and clip.file == corpus.spool.name
    audio = clip.name if clip.file or clip.command else None
    sample = {"id": cells["id"], "audio": clip.member if is_spooled else audio}
    sample |= {"start": clip.start, "end": clip.end, "channel": clip.channel, "text": cells["text"]}
    speaker = None if cells["speaker"] == UNNAMED_SPEAKER else cells["speaker"]
    return sample | {"speaker": speaker, "split": cells["split"]}


def unread_text(corpus: Corpus) -> dict[str, Any]:
    """For a corpus with no text, return the files and the columns that may have it."""
    read = {name.rpartition("/")[2] for name, _ in corpus.understood}
    read |= {
        name.rpartition("/")[2] for name in corpus.table["origin"].unique().to_pylist() if name
    }
    files = [each for each in dict.fromkeys(_text_files(corpus.paths)) if each[1] not in read]
    kinds = [name.partition(".")[2] for _, name in files]
    # Show one of each kind, the commonest first, and then any others.
    firsts = [kinds.index(kind) for kind, _ in Counter(kinds).most_common(_FEW + 2)]
    shown = list(dict.fromkeys([*firsts, *range(min(_FEW, len(files)))]))[: _FEW + 2]
    examples = [str(files[at][0] / files[at][1]) for at in shown]
    columns = _worded_columns(corpus.table)
    option = _option_for(columns[0], corpus) if columns else None
    found = {"files": len(files), "examples": examples, "columns": columns, "option": option}
    is_timed = corpus.layout != "timed" and any(
        _is_timed(files[at][0] / files[at][1]) for at in shown
    )
    shard = next((path for path in corpus.paths if path.suffix == ".tar"), None)
    return found | {"timed": is_timed, "shard_folder": shard and str(shard.parent)}


def _is_timed(path: AnyPath) -> bool:
    with suppress(DataError, UsageError):
        return bool(read_cues(path))
    return False


def _option_for(column: str, corpus: Corpus) -> str:
    """`--column` makes a header's column the text, and the setting one from anywhere else."""
    said = [roles for _, roles in corpus.understood]
    has_header = all(roles.get("audio", "").startswith("column '") for roles in said)
    if said and has_header and not column.startswith("corpus_"):
        return f"--column {shlex.quote(f'text={column}')}"
    return f"--set {shlex.quote(f'corpus.text_column={column}')}"


def _text_files(paths: list[AnyPath]) -> Iterator[tuple[AnyPath, str]]:
    """Yield the folder and name of what may hold text: in a folder at any depth, or by a list."""
    folders = FolderCache(AudioListing)
    for path in paths:
        folders.prefetch(path)
        top, depth = (path, MOST_DEPTH) if path.is_dir() else (path.parent, 1)
        for folder, listing in folders.walk(top, depth):
            others = (name for name in listing.files if not is_audio_name(name))
            yield from ((folder, name) for name in others if not _HOLDS_NO_TEXT.fullmatch(name))


def _worded_columns(table: pa.Table) -> list[str]:
    """Name the corpus's own columns that have words, those with the longest values first."""
    lengths = {}
    sample = table.take(np.arange(0, len(table), len(table) // _SAMPLED + 1))
    for name, values in zip(sample.column_names, sample.columns, strict=True):
        is_other = name in RESERVED_COLUMNS or name == "recording" or is_file_column(name)
        if is_other or values.type != pa.large_string():
            continue
        worded = values.filter(pc.match_substring_regex(values, r"^[^\[{]*\pL"))
        if 2 * len(worded) > len(values) - values.null_count:
            lengths[name] = pc.mean(pc.utf8_length(worded)).as_py()
    return sorted(lengths, key=lengths.__getitem__, reverse=True)


def describe_unread_text(found: Mapping[str, Any]) -> list[str]:
    """Return printable sentences on what `unread_text` found, with the options that read it."""
    lines = []
    if found["timed"]:
        lines.append("To cut recordings by their transcripts, name the folder with --layout timed")
    if folder := found["shard_folder"]:
        lines.append(f"If the tar file is NeMo's or Shar's, name the whole set's folder: {folder}")
    if columns := found["columns"]:
        names = _some([repr(name) for name in columns])
        lines.append(
            f"Columns that could be the text: {names}. Choose one, as in {found['option']}"
        )
    if count := found["files"]:
        more = ", ..." if count > len(found["examples"]) else ""
        lines.append(
            f"Passed over {plural(count, 'file')} that could hold text: "
            f"{', '.join(found['examples'])}{more}"
        )
    lines.append("A table with the columns id and text gives rows their text, by --join FILE")
    return [printable(line) for line in lines]
