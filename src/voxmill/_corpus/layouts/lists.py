"""Delimited lists and spreadsheets, whose columns a header, the user or their values name."""

import re
from functools import cache, partial
from typing import Literal

from voxmill._base.errors import DataError, UsageError, plural
from voxmill._base.split_names import split_named
from voxmill._corpus.audio_names import is_audio_name, stem_of
from voxmill._corpus.columns import interpret
from voxmill._corpus.corpus import CorpusPart, Row
from voxmill._corpus.delimited import Fields, most_common, read_fields, read_first_fields
from voxmill._corpus.guessing import kinds_of_fields
from voxmill._corpus.known import kind_of
from voxmill._corpus.layouts.base import Layout, Precedence, choose_lists, lists_in
from voxmill._corpus.locate import Search, locate_rows
from voxmill._corpus.naming import may_be_text, name_fields
from voxmill._corpus.records import Records, records_of_fields
from voxmill._corpus.roles import role_of
from voxmill._corpus.times import seconds_of
from voxmill._storage.paths import AnyPath, as_path
from voxmill._storage.text_files import read_start, split_lines

_LIST = re.compile(
    r"(?i)(?!readme|licen[cs]e|changelog|~\$).*\.([ctp]sv|txt|list|lst|cleaned|xls[xm])(\.gz)?"
)
_METADATA = re.compile(r"metadata\.(csv|tsv|txt)(\.gz)?", re.IGNORECASE)
_FAIRSEQ = re.compile(r"[^\t\n]+\n([^\t\n]+\.\w+\t[0-9]+(\n|\Z))+[^\n]*\n*")


class DelimitedList(Layout):
    """A text file with a line of fields for each clip, with or without a header."""

    aliases = ("ljspeech", "fastpitch", "vits", "csv", "tsv", "audiofolder")
    precedence = Precedence.LIST

    def fits(self, file: AnyPath) -> bool:
        return True

    def find(self, folder: AnyPath, search: Search) -> list[AnyPath]:
        listing = search.folders[folder]
        if metadata := [*filter(_METADATA.fullmatch, listing.files)]:
            lists = filter(_LIST.fullmatch, listing.files)
            splits = [name for name in lists if split_named(name) and not listing.is_sidecar(name)]
            return choose_lists([folder / name for name in (metadata[0], *splits)], search)[:1]
        return choose_lists(delimited_lists_in(folder, search), search)

    def read(self, path: AnyPath, search: Search) -> CorpusPart:
        if is_audio_name(path.name):
            raise DataError(f"{path} is one clip, not a corpus. Name a folder, or a list of clips.")
        roles = search.roles
        fields = read_fields(
            path, search.encoding, names=roles.headers.values(), count=len(roles.columns)
        )
        records, label = named_records(path, fields, search)
        columns = interpret(records, needs_audio=search.needs_audio, roles=roles)
        if most_common(str(file).endswith(".pt") for file in columns["audio_file"][:200]):
            columns["mel_file"] = columns["audio_file"]
            columns["audio_file"] = [file and audio_of_mel(file) for file in columns["mel_file"]]
            columns["id"] = [name.removesuffix(".pt") for name in columns["id"]]
        if label in (None, "ljspeech") and fields.separator == "|" and not fields.header:
            has_endings = most_common(is_audio_name(f or "") for f in columns["audio_file"][:200])
            label = "fastpitch" if has_endings else "ljspeech"
        return search.locate(columns, path, records.understood)._replace(label=label)


def audio_of_mel(mel: str) -> str:
    """Return the clip from which FastPitch made one of its saved mels."""
    return f"/{mel}".replace("/mels/", "/wavs/")[1:].removesuffix(".pt") + ".wav"


def named_records(path: AnyPath, fields: Fields, search: Search) -> tuple[Records, str | None]:
    """Return a list's rows under their columns' names, and its form if that is a well-known one."""
    given, origin = search.roles.columns, search.name_of(path)
    if given and fields.rows and fields.width() > len(given):
        raise UsageError(
            f"--columns names {plural(len(given), 'field')}, and the lines of {origin} have "
            f"{fields.width()}. Give each a name, or - to skip it."
        )
    if given or search.roles.headers or fields.header or not fields.rows:
        records = records_of_fields(path.name, fields, given)
        _choose_audio(records, path, search)
        return records, None

    records = records_of_fields(origin, fields)
    first, *others = map(records.sample, records.columns)
    if not others and most_common(" " in each for each in first) and kind_of(first) != "audio":
        advice = "If it is plain text, prepare it with the recipe lm."
        raise DataError(f"{path} does not name clips. {advice}")
    kinds = kinds_of_fields(records, partial(search.find_clips, path))
    names, label = name_fields(records, fields.separator, kinds)
    if any(len(row) != len(names) for row in fields.rows):  # the names show which are sound
        records = records_of_fields(origin, fields, names, are_guessed=True)
    records.origin = path.name
    records.columns = dict(zip(names, records.columns.values(), strict=True))
    records.called = {name: f"field {at + 1}" for at, name in enumerate(names)}
    if "speaker" in names and kind_of(records.sample("speaker")) == "number":
        _require_numbers(records)
    return records, label


def _choose_audio(records: Records, path: AnyPath, search: Search) -> None:
    """Under a header with no name for the audio, names with no ending may be in any column."""
    roles = search.roles
    if roles.columns or "audio" in roles.headers or not records.lines:
        return
    samples = {name: records.sample(name) for name in records.columns}
    if {"audio", "id"} & set(map(role_of, samples)) or "audio" in map(kind_of, samples.values()):
        return
    free = [name for name in samples if not role_of(name) and name not in roles.headers.values()]
    counts = {name: len(search.find_clips(path, samples[name])) for name in free}
    if any(counts.values()):
        records.chosen["audio"] = [max(counts, key=counts.__getitem__)]
    elif search.needs_audio and "id" not in roles.headers:
        advice = f"Name the column that does, as in --column audio={(free or ['NAME'])[0]}"
        raise records.refusal("no column names audio that can be found", advice)


def _require_numbers(records: Records) -> None:
    """Among numbered speakers, a word is a piece of a text that held the separator."""
    speakers = records.columns["speaker"]
    if words := {name for name in set(speakers) if seconds_of(name) is None}:
        for at, name in enumerate(speakers):
            if name in words:
                problem = f"its speaker is {name[:40]!r}, where others have a number. Fix it"
                records.problems.setdefault(at, problem)


def delimited_lists_in(
    folder: AnyPath, search: Search, *, need_text: bool = False
) -> list[AnyPath]:
    """Return a folder's lists of clips. One with no sentences counts only if they all lack them."""
    names = [name for name in search.folders[folder].files if _LIST.fullmatch(name)]
    copies = {f"{name}.cleaned" for name in names}  # which VITS writes beside each
    names = [name for name in names if name not in copies]
    worth = cache(partial(_worth_as_list, search=search))
    sure = lists_in(folder, names, search, lambda path, cuts: worth(path, cuts) == "sure")
    if need_text:
        return sure

    def counts(path: AnyPath, cuts: bool) -> bool:
        is_wanted = not sure or split_named(path.name)
        return worth(path, cuts) == "sure" or (worth(path, cuts) == "possible" and bool(is_wanted))

    return lists_in(folder, names, search, counts)


def _worth_as_list(path: AnyPath, cuts: bool, search: Search) -> Literal["sure", "possible"] | None:
    """Judge a file by its first lines. One that names audio is sure if it has texts or times."""
    try:
        fields = read_first_fields(path, search.encoding, search.roles.headers.values())
        records = records_of_fields(path.name, fields) if fields.rows else None
    except DataError:
        return None
    samples = {name: records.sample(name) for name in records.columns} if records else {}
    kinds = {name: kind_of(sample) for name, sample in samples.items()}
    roles = set(map(role_of, samples))
    numbers = sum(kind in ("number", "decimal") for kind in kinds.values())
    if cuts and ("audio" not in kinds.values() or numbers < 2):
        return None
    spoken = [name for name, kind in kinds.items() if kind in ("text", "phones")]
    has_text = bool(roles & {"text", "normalised"}) or any(map(may_be_text, spoken))
    named = [name for name, kind in kinds.items() if kind == "audio"]
    first = 1 if fields.separator in " :" else 3  # of the fields
    columns = named or [
        n for at, n in enumerate(kinds) if at < first or role_of(n) in ("audio", "id")
    ]
    files = [[audio_of_mel(f) if f.endswith(".pt") else f for f in samples[n]] for n in columns]
    files = [[file.replace("\\", "/") for file in own] for own in files]
    if named and has_text:  # its rows are then rejected by name, if they are in other folders
        files.append([file.rpartition("/")[2] for file in files[0]])
    found = next((own for own in files if search.names_any_audio([*own], path)), None)
    if found is None:
        return None
    if cuts or "start" in roles or search.roles.are_given:
        return "sure"
    clips = [as_path(each) for each in search.find_clips(path, found[:20]).values()]
    listings = [search.folders[clip.parent] for clip in clips]
    are_transcribed = any(
        listing.named(f"{stem_of(clip.name)}{ending}")
        for clip, listing in zip(clips, listings, strict=True)
        for ending in (".txt", ".lab")
    )
    if has_text:
        is_note = are_transcribed and fields.separator in " :" and not split_named(path.name)
        below = (len(listing.audio) for _, listing in search.walk(path.parent))
        return None if is_note and 2 * len(found) <= sum(below) else "sure"
    if fields.header and not roles & {"speaker", "split"} and len(samples) > 1:
        return None
    return "possible" if len(samples) == 1 or (len(named) < 2 and not are_transcribed) else None


class Fairseq(Layout):
    """wav2vec's lists: a folder, then paths and lengths. A file beside it has the texts."""

    def fits(self, file: AnyPath) -> bool:
        start = read_start(file) if file.suffix == ".tsv" else ""
        first = start.partition("\n")[0].strip()
        return bool(re.search(r"[/\\]|^\.$", first) and _FAIRSEQ.fullmatch(start))

    def find(self, folder: AnyPath, search: Search) -> list[AnyPath]:
        names = [name for name in search.folders[folder].files if name.endswith(".tsv")]
        return lists_in(folder, names, search, lambda path, cuts: not cuts and self.fits(path))

    def read(self, path: AnyPath, search: Search) -> CorpusPart:
        root, *lines = _without_last_blanks(path, search)
        rows: list[Row] = []
        for number, line in enumerate(lines, 2):
            file = f"{root.strip().rstrip('/')}/{line.partition(chr(9))[0]}".replace("\\", "/")
            own = {"id": stem_of(file), "id_is_file_name": True, "audio_file": file}
            rows.append({"line": number} | (own if line.strip() else {"problem": "it is blank"}))
        understood = {"audio": "field 1, in the folder that line 1 names"}
        labels = [path.with_name(path.stem + ending) for ending in (".wrd", ".ltr", ".phn")]
        if label := next((f for f in labels if f.name in search.folders[path.parent].names), None):
            texts = _without_last_blanks(label, search, least=len(rows))
            if len(texts) != len(rows):
                raise DataError(
                    f"{label} has {plural(len(texts), 'line')}, and {path.name} has "
                    f"{plural(len(rows), 'clip')}. They go by their order, so write both again."
                )
            for row, text in zip(rows, texts, strict=True):
                spelled = text.replace(" ", "").replace("|", " ")
                row["text"] = (spelled if label.suffix == ".ltr" else text).strip()
            understood["text"] = f"the lines of {label.name}"
        return locate_rows(rows, path, search, understood)


def _without_last_blanks(path: AnyPath, search: Search, least: int = 1) -> list[str]:
    lines = split_lines(path, search.encoding)
    while len(lines) > least and not lines[-1].strip():
        lines.pop()
    return lines
