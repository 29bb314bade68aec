"""Filtering, searching and sorting a million rows for the page, as its script does for a file."""

from collections.abc import Iterable, Mapping
from functools import lru_cache, partial

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._audit.listing import Listing
from voxmill._base.arrays import Array
from voxmill._base.strings import normal_form
from voxmill._formats.decision_lists import FLAGGED, KEEP, REJECT, Decision

TALLIED = "undecided", KEEP, REJECT, "corrected", "new", "listed"
_KEPT_WORDS = 32  # whose rows are remembered, since a search grows as it is typed


class Query(msgspec.Struct, frozen=True):
    """A row must match one value of each filter that has any, and all the values of `only`."""

    check: tuple[str, ...] = ()
    speaker: tuple[str, ...] = ()
    split: tuple[str, ...] = ()
    decision: tuple[str, ...] = ()
    only: tuple[str, ...] = ()
    search: str = ""
    sort: str = ""  # a column's key, after "-" to descend


def folded(text: str) -> str:
    """Fold a text for searching, so that case and Unicode's forms do not count."""
    return normal_form("NFKC", text).upper().lower().replace("ς", "σ").replace("i\u0307", "i")


class Texts:
    """A corpus's texts, ids and files, folded for searching."""

    def __init__(self, listing: Listing) -> None:
        found, table = listing.found, listing.found.source.table
        self.texts, self.ids = _all_folded(found.texts), _all_folded(found.ids)
        self._files = [
            _all_folded(
                name.removeprefix(listing.shared_folder) for name in found.source.strings(c)
            )
            for c in {"audio_file", "audio_member"}.intersection(table.column_names)
        ]
        self.having_word = lru_cache(_KEPT_WORDS)(partial(_containing, self.texts))

    def having_name(self, phrase: str) -> Array:
        found = [_containing(names, phrase) for names in (self.ids, *self._files)]
        return np.asarray(np.any(found, axis=0))


def _all_folded(strings: Iterable[str]) -> pa.Array:
    return pa.array(map(folded, strings), pa.large_string())


def _containing(strings: pa.Array, part: str) -> Array:
    return np.asarray(pc.match_substring(strings, part).to_numpy(zero_copy_only=False))


class Index:
    """What finds the rows of a listing, and knows the state of each one's decision."""

    def __init__(self, listing: Listing, texts: Texts) -> None:
        self.listing, self._texts = listing, texts
        self._count = len(listing.found.ids)
        self._order = lru_cache(4)(self._sorted)
        self.start_again({})

    def start_again(self, decisions: Mapping[str, Decision]) -> None:
        self._masks = {name: np.zeros(self._count, bool) for name in TALLIED}
        self._masks["undecided"][:] = True
        self._masks |= {"flagged": self.listing.is_flagged, "new": self.listing.is_flagged.copy()}
        self._corrections: dict[int, str] = {}
        for utterance, decision in decisions.items():
            if (row := self.listing.findings.row_of.get(utterance)) is not None:
                self.note(row, decision)

    def note(self, row: int, decision: Decision | None) -> None:
        """Take in a row's decision."""
        verdict, text, _ = decision or Decision("")
        checks = (each.check for each in self.listing.by_row.get(row, ()))
        state = {KEEP: verdict == KEEP, REJECT: verdict == REJECT, "corrected": bool(text)}
        state["undecided"] = verdict not in (KEEP, REJECT)
        state["listed"] = verdict == FLAGGED  # perhaps by a check that this review does not make
        is_open = (not (decision and decision.answers(check)) for check in checks)
        state["new"] = state["listed"] or any(is_open)
        for name, holds in state.items():
            self._masks[name][row] = holds
        self._corrections.pop(row, None)
        if text:
            self._corrections[row] = folded(text)

    def tally(self) -> dict[str, int]:
        return {name: int(np.count_nonzero(self._masks[name])) for name in TALLIED}

    def page(
        self,
        query: Query,
        count: int,
        start: int | str | None,
        before: int | None,
        after: int | None,
    ) -> tuple[Array, int, int]:
        """Return a page's rows, how many matches come before them, and how many there are.

        It is placed by a row, which need not match, so that no decision shifts a later page.
        """
        worst_first = query.check[0] if len(query.check) == 1 and not query.sort else None
        order = self._order(query.sort, worst_first)
        matches = self._matching(query)[order]
        matching = order[matches]
        anchor = next((row for row in (start, before, after) if isinstance(row, int)), None)
        first = 0
        if anchor is not None and anchor < self._count:
            first = int(
                np.count_nonzero(matches[: (order == anchor).argmax() + (after is not None)])
            )
        if before is not None:
            first = max(0, first - count)
        if start == "undecided" and len(matching):
            first = int((self._masks["undecided"] | self._masks["new"])[matching].argmax())
        return matching[first : first + count], first, len(matching)

    def _matching(self, query: Query) -> Array:
        found, nothing = self.listing.found, np.zeros(self._count, bool)
        masks = [~nothing, *(self._masks.get(name, nothing) for name in query.only)]
        if query.check:
            masks.append(np.any([~np.isnan(self._ranks(name)) for name in query.check], axis=0))
        if query.speaker:
            chosen = np.array([name in query.speaker for name in self.listing.speaker_names], bool)
            masks.append(chosen[found.speakers[1]])
        if query.split:
            splits = found.source.table["split"]
            masks.append(pc.is_in(splits, pa.array(query.split, splits.type)).to_numpy())
        if query.decision:
            masks.append(
                np.any([self._masks.get(name, nothing) for name in query.decision], axis=0)
            )
        if phrase := folded(query.search).strip():
            masks.append(self._found_by(phrase))
        return np.asarray(np.all(masks, axis=0))

    def _found_by(self, phrase: str) -> Array:
        """Look for words in the texts, or for a whole id. If that finds none, try ids and files."""
        words = sorted(set(phrase.split()), key=len, reverse=True)  # the rarest first
        found: Array = np.ones(self._count, bool)
        for word in words:
            rows = np.flatnonzero(found)
            if len(rows) > self._count / 8:
                found &= self._texts.having_word(word)
            else:
                found[rows] = _containing(self._texts.texts.take(rows), word)
        for row, text in self._corrections.items():
            found[row] = all(word in text for word in words)
        found |= pc.equal(self._texts.ids, phrase).to_numpy(zero_copy_only=False)
        return found if found.any() else self._texts.having_name(phrase)

    def _ranks(self, check: str) -> Array:
        """Return each row's place among a check's findings, from the worst, or NaN."""
        flags = self.listing.findings.flags
        rows = [flag.row for each in flags if each.name == check for flag in flags[each]]
        ranks = np.full(self._count, np.nan)
        ranks[rows] = np.arange(len(rows))
        return ranks

    def _sorted(self, sort: str, worst_first: str | None) -> Array:
        """Return all rows in order. Those with no value come last, and equals stay as they are."""
        key, listing = sort.removeprefix("-"), self.listing
        if worst_first:
            values = self._ranks(worst_first)
        elif key in listing.values:
            values = listing.values[key]
        elif key == "findings":
            values = np.zeros(self._count)
            values[list(listing.by_row)] = [*map(len, listing.by_row.values())]
        elif key == "speaker":
            names = _all_folded(listing.speaker_names)
            values = _alphabetical_ranks(names)[listing.found.speakers[1]]
        elif key in ("id", "text"):
            values = _alphabetical_ranks(self._texts.ids if key == "id" else self._texts.texts)
        else:
            return np.arange(self._count)
        return np.argsort(-values if sort.startswith("-") else values, kind="stable")


def _alphabetical_ranks(strings: pa.Array) -> Array:
    """Rank strings, with the numbers in them by their value: 9 comes before 10."""
    padded = pc.replace_substring_regex(strings, r"\d+", "0" * 9 + r"\0")
    padded = pc.replace_substring_regex(padded, r"0*(\d{10,})", r"\1")
    return np.asarray(pc.rank(padded, tiebreaker="min").to_numpy(), np.float64)
