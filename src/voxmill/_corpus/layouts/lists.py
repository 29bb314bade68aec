"""Delimited lists and spreadsheets, whose columns a header, the user or their values name."""

import re
from functools import partial

from voxmill._base.errors import DataError, UsageError, plural
from voxmill._base.split_names import split_named
from voxmill._corpus.audio_names import audio_of_mel, is_audio_name
from voxmill._corpus.columns import interpret
from voxmill._corpus.corpus import CorpusPart
from voxmill._corpus.delimited import Fields, most_common, read_fields
from voxmill._corpus.guessing import kinds_of_fields
from voxmill._corpus.known import kind_of, list_forms
from voxmill._corpus.layouts.base import Layout, Precedence, choose_lists
from voxmill._corpus.layouts.list_files import LIST_NAME, delimited_lists_in
from voxmill._corpus.locate import Search
from voxmill._corpus.naming import name_fields
from voxmill._corpus.records import Records, records_of_fields
from voxmill._corpus.roles import role_of
from voxmill._corpus.spreadsheets import is_workbook
from voxmill._corpus.times import seconds_of
from voxmill._storage.paths import AnyPath

_METADATA = re.compile(r"metadata\.(csv|tsv|txt)(\.gz)?", re.IGNORECASE)


class DelimitedList(Layout):
    """A text file with a line of fields for each clip, with or without a header."""

    aliases = (*dict.fromkeys(form.label for form in list_forms()), "csv", "tsv", "audiofolder")
    precedence = Precedence.LIST
    reads_one_file = True

    def list_of_lines(self, path: AnyPath, search: Search) -> AnyPath | None:
        return None if is_workbook(path) or is_audio_name(path.name) else path

    def fits(self, file: AnyPath) -> bool:
        return True

    def find(self, folder: AnyPath, search: Search) -> list[AnyPath]:
        listing = search.folders[folder]
        if metadata := [*filter(_METADATA.fullmatch, listing.files)]:
            lists = filter(LIST_NAME.fullmatch, listing.files)
            splits = [name for name in lists if split_named(name) and not listing.is_sidecar(name)]
            return choose_lists([folder / name for name in (metadata[0], *splits)], search)[:1]
        return choose_lists(delimited_lists_in(folder, search), search)

    def read(self, path: AnyPath, search: Search) -> CorpusPart:
        if is_audio_name(path.name):
            raise DataError(f"{path} is one clip, not a corpus. Name a folder, or a list of clips.")
        roles = search.roles
        fields = read_fields(
            path,
            search.encoding,
            names=roles.headers.values(),
            count=len(roles.columns),
            excerpt=search.excerpt,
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
        form = {"separator": fields.separator, "fields": str([*records.columns])}
        if fields.is_quoted is not None:
            form["quotes"] = str(fields.is_quoted)
        return search.locate(columns, path, records.understood)._replace(label=label, form=form)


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
    names, label = name_fields(records, fields.separator, kinds, search.roles.form)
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
