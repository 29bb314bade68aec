"""The corpora that `known.toml` describes. Nothing here is about any one of them."""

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
from voxmill._corpus.layouts.list_files import delimited_lists_in
from voxmill._corpus.layouts.manifests import manifests_in, records_of_manifest
from voxmill._corpus.locate import Search
from voxmill._corpus.records import Records, records_of
from voxmill._storage.paths import AnyPath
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
        records = _records(corpus, root, path, search)
        _add_shared_columns(corpus, root, path, records, search)
        _rewrite(corpus, records)
        columns = interpret(records, roles=replace(search.roles, finds_text=False))
        columns.pop("speaker_id", None)  # their numbers are names, far apart
        if "split" in columns:
            columns["split"] = [each and (split_named(each) or each) for each in columns["split"]]
        if not corpus.lists:
            columns["origin"] = columns["audio_file"]
        if corpus.clips:
            part = CorpusPart(root, to_table(columns), understood=records.understood)
        else:
            part = search.locate(columns, path, records.understood)
        if corpus.not_speech:
            is_other = pc.match_substring_regex(part.table["text"], f"^(?:{corpus.not_speech})$")
            part = part._replace(table=part.table.filter(pc.invert(is_other.fill_null(False))))
        return part._replace(label=corpus.name, is_listed=bool(corpus.lists))


def _owner(path: AnyPath, search: Search) -> tuple[KnownCorpus, AnyPath] | None:
    """Return the corpus that has this list, or that is this folder, and its folder."""
    is_folder = path.is_dir()
    for corpus in known_corpora():
        if is_folder and not corpus.lists:
            root = path
        elif not is_folder and _groups_of_list(corpus, path) is not None:
            root = path.absolute().parents[corpus.lists.count("/")]
        else:
            continue
        if _is_at(corpus, root, search):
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
    return _groups_of_folder(corpus, root) is not None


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


def _groups(match: re.Match[str] | None) -> Row | None:
    return match and {name: value for name, value in match.groupdict().items() if value is not None}


def _groups_of_folder(corpus: KnownCorpus, root: AnyPath) -> Row | None:
    return _groups(re.search(f"/(?:{corpus.folder})/?$", f"{root.absolute().as_posix()}/"))


def _groups_of_list(corpus: KnownCorpus, path: AnyPath) -> Row | None:
    return _groups(re.search(f"/(?:{corpus.lists})$", path.absolute().as_posix()))


def _records(corpus: KnownCorpus, root: AnyPath, path: AnyPath, search: Search) -> Records:
    """Make the rows of a list, or of all the clips. Each column is called after what gave it."""
    if not corpus.clips:
        records = records_of_manifest(path, search.encoding)
        records.choose(corpus.column)
        return records
    clips: list[_Match] = []
    for pattern in corpus.clips:
        taken = {stem_of(file) for file, _ in clips}
        found = _matching(pattern, root, search, audio=True)
        clips += [(file, groups) for file, groups in found if stem_of(file) not in taken]
    if corpus.lists:
        records = records_of(path.name, _listed(corpus, path, clips, search))
    else:
        records = records_of(path.name, ((0, {"audio": file} | own) for file, own in clips))
    records.called = dict.fromkeys(records.columns, "each clip's path")
    if corpus.lists:
        records.called |= dict.fromkeys(re.compile(corpus.line).groupindex, "each line")
    if corpus.transcripts:
        _add_transcripts(corpus, root, records, search)
    if lists := [name for name in corpus.held_out if name in search.folders[root].names]:
        lines = ((name, numbered_lines(root / name, search.encoding)) for name in lists)
        splits = {file: corpus.held_out[name] for name, own in lines for _, file in own}
        records.columns["split"] = [splits.get(file, "train") for file, _ in clips]
        records.called["split"] = " and ".join(lists)
    return records


def _add_shared_columns(
    corpus: KnownCorpus, root: AnyPath, path: AnyPath, records: Records, search: Search
) -> None:
    """Give every row what the list's name, and its folder's, say."""
    of_folder = _groups_of_folder(corpus, root) or {}
    split = search.split_of_folder(root, is_declared=root.absolute().name.lower() in SPLITS)
    if split and "split" not in records.columns:
        of_folder.setdefault("split", split)
    of_list = _groups_of_list(corpus, path) or {}
    for source, own in (("the name of its folder", of_folder), ("its name", of_list)):
        records.columns |= {name: [value] * len(records.lines) for name, value in own.items()}
        records.called |= dict.fromkeys(own, source)


def _listed(
    corpus: KnownCorpus, path: AnyPath, clips: list[_Match], search: Search
) -> Iterator[Entry]:
    by_name = {folded(stem_of(file)): (file, groups) for file, groups in reversed(clips)}
    for number, line in _joined(each_line(path, encoding=search.encoding), corpus):
        if (row := _groups(re.fullmatch(corpus.line, line))) is None:
            yield number, f"the line is not as {corpus.name} writes it. Restore it"
        else:
            stem = stem_of(row["audio"])
            missing = stem + split_audio_name(clips[0][0])[1]
            file, groups = by_name.get(folded(stem), (missing, {}))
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
    form = re.compile(corpus.line)
    records.columns |= {name: [None] * len(records.lines) for name in form.groupindex}
    records.called |= dict.fromkeys(form.groupindex, "each clip's transcript")
    for at, file in enumerate(records.columns["audio"]):
        if (path := _transcript_of(root / file, corpus, search)) is None:
            continue
        try:
            match = form.fullmatch("\n".join(s for _, s in numbered_lines(path, search.encoding)))
        except (DataError, UsageError) as error:
            records.problems[at] = with_encoding_option(error)
            continue
        if match is None:
            records.problems[at] = f"{path.name} is not as {corpus.name} writes it. Restore it"
        for name, value in (_groups(match) or {}).items():
            records.columns[name][at] = value


def _transcript_of(clip: AnyPath, corpus: KnownCorpus, search: Search) -> AnyPath | None:
    for place in corpus.transcripts:
        *names, wanted = place.format(stem=stem_of(clip.name)).split("/")
        folder = clip.absolute().parent
        for name in names:
            folder = folder.parent if name == ".." else folder / name
        if found := search.folders[folder].named(wanted):
            return folder / found
    return None


def _rewrite(corpus: KnownCorpus, records: Records) -> None:
    for name, substitutions in corpus.rewrite.items():
        for pattern, replacement in substitutions if name in records.columns else ():
            substitute = re.compile(pattern).sub
            values = map(as_text, records.columns[name])
            records.columns[name] = [each and substitute(replacement, each) for each in values]
