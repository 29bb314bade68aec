"""The table of well-known corpora and lists, which is in `known.toml`."""

import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import msgspec

from voxmill._corpus.audio_names import is_audio_name


class KnownCorpus(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How to recognise a corpus, and where its columns are. All strings are regular expressions.

    A folder is this corpus if it has what each of `folder`, `marker`, `lists`, `line` and `clips`
    asks for. It has a row for each line of its lists, or with no lists for each of its clips.
    """

    name: str
    folder: str = ""  # the end of its own path
    marker: str = ""  # a file that it has
    lists: str = ""
    line: str = ""  # a line of a list, with any that are indented below it; or a whole transcript
    column: dict[str, str] = {}  # with no `line`, lists are JSON, and these keys have these roles
    clips: list[str] = []  # a name that one pattern finds is not taken from a later one
    transcripts: list[str] = []  # where a clip's may be, from its folder. These are no patterns
    held_out: dict[str, str] = {}  # files that name the clips of a split. The rest are for training
    beside: str = ""  # its other files that would pass for lists
    rewrite: dict[str, list[tuple[str, str]]] = {}  # substitutions in a column, in order
    not_speech: str = ""  # the text of a row that is left out


class ListForm(msgspec.Struct, frozen=True):
    """A list with no header, as some trainer or corpus has it."""

    label: str
    separator: str
    names: list[str]
    kinds: list[set[str]]  # that each field may be of

    def fits(self, separator: str, kinds: list[str]) -> bool:
        if separator != self.separator or len(kinds) != len(self.kinds):
            return False
        return all(own & {kind, "*"} for own, kind in zip(self.kinds, kinds, strict=True))

    def with_speaker_of(self, kinds: set[str]) -> "ListForm":
        """Return the form whose speaker may be of these kinds too."""
        wider = [own | kinds if "speaker" in own else own for own in self.kinds]
        return msgspec.structs.replace(self, kinds=wider)


class _Table(msgspec.Struct, forbid_unknown_fields=True):
    corpora: list[KnownCorpus]
    lists: dict[str, list[str]]
    kinds: dict[str, tuple[float, str]]


@cache
def _table() -> _Table:
    return msgspec.toml.decode(files(__package__).joinpath("known.toml").read_bytes(), type=_Table)


def known_corpora() -> list[KnownCorpus]:
    return _table().corpora


@cache
def list_forms() -> list[ListForm]:
    forms = []
    for label, written in ((label, each) for label, own in _table().lists.items() for each in own):
        separator = next(each for each in "|\t ;," if each in written)
        words = [re.split("[:/]", field) for field in written.split(separator)]
        forms.append(ListForm(label, separator, [own[0] for own in words], [*map(set, words)]))
    return forms


def kind_of(sample: Sequence[object]) -> str:
    """Return the kind of a field's values: "audio", "decimal", or one that the table has."""
    values = [value[:500] for value in sample if isinstance(value, str) and value]
    if 2 * sum(map(is_audio_name, values)) > len(values):
        return "audio"
    for kind, (share, pattern) in _table().kinds.items():
        if sum(map(bool, map(re.compile(pattern, re.S).fullmatch, values))) >= share * len(values):
            is_fraction = (re.search("[.,]0*[1-9]|:", value) for value in values)
            return "decimal" if kind == "number" and any(is_fraction) else kind
    return "word"
