"""The corpora that `known.toml` describes. Nothing here is about any one of them."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import chain, islice

import pyarrow.compute as pc

from voxmill._base.errors import DataError, UsageError
from voxmill._base.split_names import SPLITS, split_named
from voxmill._corpus.audio_names import folded, split_audio_name, stem_of
from voxmill._corpus.columns import interpret
from voxmill._corpus.corpus import CorpusPart, Row, as_text, to_table
from voxmill._corpus.json_files import Entry
from voxmill._corpus.known import KnownCorpus, known_corpora
from voxmill._corpus.layouts.base import Layout
from voxmill._corpus.layouts.lists import delimited_lists_in
from voxmill._corpus.layouts.manifests import manifests_in, records_of_manifest
from voxmill._corpus.locate import Search
from voxmill._corpus.records import Records, records_of
from voxmill._storage.paths import AnyPath, as_path, is_url
from voxmill._storage.text_files import each_line, numbered_lines, read_start, with_encoding_option

_GLANCE = 50  # of the folders at each level, when recognising a corpus
_MOST_NAMES = 1000  # of the files in each, likewise
_FEW_FOLDERS = 12
_Match = tuple[str, Row]  # a file's path from the corpus's folder, and the columns that it gives


class Known(Layout):
    """A public corpus, as it is unpacked. A list that the user has put in it comes first."""

    aliases = tuple(dict.fromkeys(corpus.name for corpus in known_corpora()))
    covers = ("manifest", "timed", "webdataset")  # its downloads may still be there

    def fits(self, file: AnyPath) -> bool:
        return _owner(file, Search(file)) is not None

    def find(self, folder: AnyPath, search: Search) -> list[AnyPath]:
        corpus = next((each for each in known_corpora() if _is_at(each, folder, search)), None)
        if corpus is None or _has_other_lists(corpus, folder, search):
            return []
        lists = [folder / name for name, _ in _matching(corpus.lists, folder, search)]
        return lists or [folder]

    def read(self, path: AnyPath, search: Search) -> CorpusPart:
        if (owner := _owner(path, search)) is None:
            raise DataError(f"{path} is not a list of that corpus. Leave its layout to be found.")
        corpus, root = owner
        shared = _groups(_at_end(corpus.folder), root.absolute().as_posix()) or {}
        understood = dict.fromkeys(shared, "the name of its folder")
        if corpus.lists:
            name = "/".join(path.absolute().parts[-1 - corpus.lists.count("/") :])
            shared |= (own := _groups(corpus.lists, name) or {})
            understood |= dict.fromkeys(own, "its name")
        if corpus.clips:
            records = _records(corpus, root, path, search, understood)
        else:
            records = records_of_manifest(path, search.encoding)
            records.choose(corpus.column)
        count = len(records.lines)
        records.columns |= {name: [value] * count for name, value in shared.items()}
        _rewrite(corpus, records)
        split = search.split_of_folder(root, is_declared=root.absolute().name.lower() in SPLITS)
        if split and "split" not in records.columns:
            records.columns["split"] = [split] * count
            understood["split"] = "the name of its folder"
        records.called |= understood
        columns = interpret(records, roles=replace(search.roles, finds_text=False))
        columns.pop("speaker_id", None)  # their numbers are names, far apart
        columns["split"] = [
            s and (split_named(s) or s) for s in columns.get("split", [None] * count)
        ]
        if corpus.clips:
            if not corpus.lists:
                columns |= {"origin": columns["audio_file"], "line": [None] * count}
            part = CorpusPart(root, to_table(columns), understood=records.understood)
        else:
            part = search.locate(columns, path, records.understood)
        if corpus.not_speech:
            is_other = pc.match_substring_regex(part.table["text"], f"^(?:{corpus.not_speech})$")
            part = part._replace(table=part.table.filter(pc.invert(is_other.fill_null(False))))
        return part._replace(label=corpus.name, is_listed=bool(corpus.lists))


def _owner(path: AnyPath, search: Search) -> tuple[KnownCorpus, AnyPath] | None:
    """Return the corpus that has this list, or that is this folder, and its folder."""
    whole, is_folder = path.absolute(), path.is_dir()
    for corpus in known_corpora():
        depth = corpus.lists.count("/")
        if is_folder:
            root = None if corpus.lists else path
        else:
            is_list = corpus.lists and re.fullmatch(
                corpus.lists, "/".join(whole.parts[-1 - depth :])
            )
            root = (
                (path if len(path.parents) > depth else whole).parents[depth] if is_list else None
            )
        if root is not None and _is_at(corpus, root, search):
            return corpus, root
    return None


def _is_at(corpus: KnownCorpus, root: AnyPath, search: Search) -> bool:
    def first(pattern: str, *, audio: bool = False) -> _Match | None:
        return next(_matching(pattern, root, search, audio=audio, glance=True), None)

    listed = first(corpus.lists)
    if (corpus.lists and not listed) or (corpus.marker and not first(corpus.marker)):
        return False
    if corpus.clips and not any(first(pattern, audio=True) for pattern in corpus.clips):
        return False
    if listed and corpus.line:
        lines = _joined(iter(read_start(root / listed[0], search.encoding).split("\n")), corpus)
        if not any(re.fullmatch(corpus.line, line) for _, line in islice(lines, 3)):
            return False
    return _groups(_at_end(corpus.folder), root.absolute().as_posix()) is not None


def _has_other_lists(corpus: KnownCorpus, root: AnyPath, search: Search) -> bool:
    inner = search.folders[root].folders
    for prefix in ("", *(f"{name}/" for name in inner if len(inner) <= _FEW_FOLDERS)):
        folder = root / prefix
        lists = *delimited_lists_in(folder, search, need_text=True), *manifests_in(folder, search)
        own = f"{corpus.lists}|{corpus.beside}"
        if not all(re.fullmatch(own, prefix + path.name) for path in lists):
            return True
    return False


def _matching(
    pattern: str, root: AnyPath, search: Search, *, audio: bool = False, glance: bool = False
) -> Iterator[_Match]:
    """Yield the files below a folder whose paths match, part by part."""
    *folders, leaf = _parts(pattern)

    def below(prefix: str, groups: Row, depth: int) -> Iterator[_Match]:
        listing = search.folders[f"{root}/{prefix}"]
        if depth < len(folders):
            matches = filter(None, map(folders[depth].fullmatch, listing.folders))
            for match in islice(matches, _GLANCE if glance else None):
                yield from below(f"{prefix}{match[0]}/", groups | match.groupdict(), depth + 1)
            return
        for name in listing.files[: _MOST_NAMES if glance else None]:
            stem, ending = split_audio_name(name) if audio else (name, ".")
            if ending and (found := leaf.fullmatch(stem)):
                yield prefix + name, groups | found.groupdict()

    return below("", {}, 0) if pattern else iter(())


@cache
def _parts(pattern: str) -> list[re.Pattern[str]]:
    return [re.compile(part) for part in pattern.split("/")]


def _at_end(pattern: str) -> str:
    return (
        f"(?s:.*?)(?:/(?:{pattern}))"
        if pattern and not pattern.endswith("?")
        else f"(?s:.*?)(?:/(?:{pattern}))?"
    )


def _groups(pattern: str, text: str) -> Row | None:
    match = re.fullmatch(pattern, text)
    return match and {name: value for name, value in match.groupdict().items() if value is not None}


def _records(
    corpus: KnownCorpus, root: AnyPath, path: AnyPath, search: Search, understood: dict[str, str]
) -> Records:
    """Make the rows of a list, or of all the clips, and note in `understood` what gave what."""
    clips: list[_Match] = []
    for pattern in corpus.clips:
        taken = {stem_of(file) for file, _ in clips}
        found = _matching(pattern, root, search, audio=True)
        clips += [(file, groups) for file, groups in found if stem_of(file) not in taken]
        understood |= dict.fromkeys(re.compile(pattern).groupindex, "each clip's path")
    source = "each line" if corpus.lists else "each clip's transcript"
    understood |= dict.fromkeys(re.compile(corpus.line).groupindex, source)
    if corpus.lists:
        return records_of(path.name, _listed(corpus, path, clips, search))
    understood = {"text": source} | understood if corpus.transcripts else understood
    names = search.folders[root].names
    held_out = {
        line: split
        for name, split in corpus.held_out.items()
        if name in names
        for _, line in numbered_lines(root / name, search.encoding)
    }
    rows = [{"audio": file} | groups for file, groups in clips]
    for row in rows if held_out else ():
        row["split"] = held_out.get(row["audio"], "train")
    records = records_of(path.name, ((0, row) for row in rows))
    records.called = {"audio": "its files", "text": source, "split": " and ".join(corpus.held_out)}
    if corpus.transcripts:
        _add_transcripts(corpus, root, records, search)
    return records


def _listed(
    corpus: KnownCorpus, path: AnyPath, clips: list[_Match], search: Search
) -> Iterator[Entry]:
    by_name = {folded(stem_of(file)): (file, groups) for file, groups in reversed(clips)}
    for number, line in _joined(each_line(path, encoding=search.encoding), corpus):
        if (row := _groups(corpus.line, line)) is None:
            yield number, f"the line is not as {corpus.name} writes it. Restore it"
        else:
            name = row["audio"].rpartition("/")[2]
            missing = split_audio_name(name)[0] + split_audio_name(clips[0][0])[1]
            file, groups = by_name.get(folded(stem_of(name)), (missing, {}))
            yield number, groups | row | {"audio": file}


def _joined(lines: Iterator[str], corpus: KnownCorpus) -> Iterator[tuple[int, str]]:
    """Number and strip the lines. If `line` spans several, an indented one joins the last."""
    first, whole = 0, ""
    for number, line in enumerate(chain(lines, ["."]), 1):
        if line[:1].isspace() and line.strip() and whole and r"\n" in corpus.line:
            whole += f"\n{line.strip()}"
        elif line.strip():
            if whole:
                yield first, whole
            first, whole = number, line.strip()


def _add_transcripts(corpus: KnownCorpus, root: AnyPath, records: Records, search: Search) -> None:
    names = [*re.compile(corpus.line).groupindex] or ["text"]
    records.columns |= {name: [None] * len(records.lines) for name in names}
    for at, file in enumerate(records.columns["audio"]):
        folder = (root / file).parent
        places = (each.format(stem=stem_of(file)).rpartition("/") for each in corpus.transcripts)
        for inner, _, wanted in places:
            whole = f"{folder.absolute()}/{inner}"
            beside = as_path(whole if is_url(whole) else os.path.normpath(whole))
            if name := search.folders[beside].named(wanted):
                try:
                    lines = [line for _, line in numbered_lines(beside / name, search.encoding)]
                except (DataError, UsageError) as error:
                    records.problems[at] = with_encoding_option(error)
                    break
                row = (
                    _groups(corpus.line, "\n".join(lines))
                    if corpus.line
                    else {"text": " ".join(lines)}
                )
                if row is None:
                    records.problems[at] = f"{name} is not as {corpus.name} writes it. Restore it"
                for column, value in (row or {}).items():
                    records.columns[column][at] = value
                break


def _rewrite(corpus: KnownCorpus, records: Records) -> None:
    for name, substitutions in corpus.rewrite.items():
        for pattern, replacement in substitutions if name in records.columns else ():
            substitute = re.compile(pattern).sub
            values = map(as_text, records.columns[name])
            records.columns[name] = [each and substitute(replacement, each) for each in values]
