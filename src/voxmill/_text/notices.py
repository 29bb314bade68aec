"""Notices of what a text loses on its way to ids, and the sentences that report them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Literal, NamedTuple

from voxmill._base.errors import plural, printable

_LISTED = 30  # items, in a sentence that sums notices up
_SENTENCES = {
    "dropped": "Characters with no symbol were dropped from {}: {}.",
    "unknown": "Characters that the model lacks became <unk>, or nothing, in {}: {}.",
    "unsure": "Characters that FastPitch may spell in letters were dropped from {}: {}. "
    "Give a transliteration table for them (text.transliteration).",
    "unread": "Words with no sure reading were left as they are written in {}: {}. "
    "Write them as they are said.",
}
_WARNINGS = {
    "unsure": "Dropped {}, which FastPitch may spell in letters. Set text.transliteration to a "
    "table for these characters.",
    "unknown": "The vocabulary lacks {}, which became unknown.",
    "unread": "No reading of {} is sure. Write it as it is said.",
}


class Notice(NamedTuple):
    """A character or phone that gave no id, or the "unknown" one.

    It is "unsure" if the built-in rule dropped it where FastPitch's own table may spell it.
    An "unread" item is a whole word, which kept its characters but was not spelled out.
    """

    kind: Literal["dropped", "unknown", "unsure", "unread"]
    item: str


def warnings_of(notices: Sequence[Notice]) -> Iterator[str]:
    """Yield what to tell someone who encodes one text, in a message for each kind of notice."""
    for kind, message in _WARNINGS.items():
        if items := dict.fromkeys(notice.item for notice in notices if notice.kind == kind):
            yield message.format(", ".join(map(repr, items)))


def describe_notices(notices: Iterable[tuple[str, Notice]]) -> list[str]:
    """Sum up notices, each given with its utterance's id, in a sentence for each kind.

    An utterance's notices come together.
    """
    by_kind = {kind: Counter[str]() for kind in _SENTENCES}
    utterances, firsts = Counter[str](), dict[str, str]()
    for name, own in groupby(notices, lambda pair: pair[0]):
        kinds = set()
        for _, notice in own:
            by_kind[notice.kind][notice.item] += 1
            firsts.setdefault(notice.kind, name)
            kinds.add(notice.kind)
        utterances.update(kinds)
    sentences = []
    for kind, sentence in _SENTENCES.items():
        if counts := by_kind[kind]:
            items = [f"{item!r} x{count:,}" for item, count in counts.most_common(_LISTED)]
            if len(counts) > _LISTED:
                items.append(f"and {len(counts) - _LISTED} more")
            first = printable(firsts[kind]) + (", ..." if utterances[kind] > 1 else "")
            where = f"{plural(utterances[kind], 'utterance')} ({first})"
            sentences.append(sentence.format(where, ", ".join(items)))
    return sentences
