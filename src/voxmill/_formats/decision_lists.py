"""Reading a review's decisions, for whatever uses them: `--exclude`, `--join` or a review."""

import re
from collections.abc import Callable
from typing import NamedTuple

from voxmill._base.errors import DataError, naming, plural
from voxmill._formats.id_tables import IdTable
from voxmill._formats.safe_csv import unguarded
from voxmill._storage.paths import PathLike

IdMap = Callable[[list[str]], list[str]]  # from a list's ids to a corpus's own, or back
DECISION_COLUMNS = "id", "decision", "text", "findings"  # as `review` writes them
KEEP, REJECT = "keep", "reject"
FLAGGED = "flagged"  # by an audit, and so left out until someone keeps it
# What the column `findings` may hold. Any other word there is the rest of a text that lacks quotes.
CHECK_NAMES = frozenset(
    """asr rejected changed unreadable silent cancelling duplicate no_text text_too_long
    text_too_short misaligned clipped noisy reverberant second_voice quiet leading_silence
    trailing_silence dc_offset upsampled mixed_rates pitch
    dropped_characters missing_words""".split()
)

_WORDS = {KEEP: KEEP, "kept": KEEP, REJECT: REJECT, "rejected": REJECT}
_WORDS |= {FLAGGED: FLAGGED, "": FLAGGED}
_LATER_ROW = re.compile(rf"(?im)\n.*[,;\t|] *({'|'.join(filter(None, _WORDS))}) *([,;\t|]|$)")


class Decision(NamedTuple):
    """What was decided of one utterance."""

    decision: str  # keep, reject or flagged
    text: str = ""  # its corrected transcript, if it has one
    findings: str = ""  # the checks that had flagged it by then, with spaces between

    def answers(self, check: str) -> bool:
        """Say whether a person has judged the utterance, knowing of this finding."""
        return self.decision == REJECT or (self.decision == KEEP and check in self.findings.split())


class DecisionRow(NamedTuple):
    """One utterance's row."""

    spelling: str  # of its id
    decision: Decision
    added: list[str]  # its cells in the user's own columns


class DecisionList(NamedTuple):
    """The user's own columns, and each utterance's row."""

    added: list[str]
    rows: dict[str, DecisionRow]


def is_of_review(table: IdTable) -> bool:
    """Tell a review's table from one whose column `decision` is of something else."""
    if "decision" not in table.names:
        return False
    at = table.names.index("decision")
    return all(cells[at].strip().lower() in _WORDS for _, cells in table.rows())


def decisions_in(table: IdTable, path: PathLike, ids_meant: IdMap = list) -> DecisionList:
    """Read a table that has a column `decision`. The rows of one utterance become one."""
    numbered, names = list(table.rows()), table.names
    own = {name: names.index(name) for name in DECISION_COLUMNS if name in names}
    added = [
        at
        for at, name in enumerate(names)
        if at not in own.values() and (name or any(cells[at].strip() for _, cells in numbered))
    ]
    rows: dict[str, DecisionRow] = {}
    spellings = [unguarded(cells[own["id"]].strip(), is_id=True) for _, cells in numbered]
    with naming(path):
        named = zip(numbered, spellings, ids_meant(spellings), strict=True)
    for (line, cells), spelling, utterance in named:
        try:
            _check_cutting(cells, table)
            decision = _decision_of({name: cells[at] for name, at in own.items()})
            row = DecisionRow(spelling, decision, [_value(cells[at]) for at in added])
            rows[utterance] = _merged(rows[utterance], row) if utterance in rows else row
        except DataError as error:
            raise DataError(f"{path}, line {line}: {error}.") from None
    return DecisionList([table.header[at] for at in added], rows)


def _value(cell: str) -> str:
    return unguarded(cell.strip(), is_id=False)


def _check_cutting(cells: list[str], table: IdTable) -> None:
    """Refuse a row that a missing or a stray quote has cut in the wrong places."""
    if "".join(cells[len(table.header) :]).strip():
        raise DataError(
            f"it has {plural(len(cells), 'cell')}, and the header has {len(table.header)}. Put a "
            f"text that holds {table.separator!r} in quotes"
        )
    if any(map(_LATER_ROW.search, cells)):
        raise DataError(
            "a quote opens here, and takes in the rows below. Close it. If it is the text's own, "
            "write it twice, and put the whole text in quotes"
        )


def _decision_of(cells: dict[str, str]) -> Decision:
    """With no word, the row is one that an audit listed."""
    utterance, word, text, findings = (cells.get(name, "") for name in DECISION_COLUMNS)
    if not utterance.strip():
        raise DataError("it has no id. Add one, or delete the row")
    decision = _WORDS.get(word.strip().lower())
    if decision is None or (text.strip() and not word.strip()):
        raise DataError(
            f"the decision on {utterance!r:.80} is {word!r:.80}. Write {KEEP} or {REJECT}"
        )
    checks = findings.lower().split()
    if not CHECK_NAMES.issuperset(checks):
        raise DataError(
            f"its findings are {findings!r:.80}, which are not checks. If that is the end of its "
            "text, put the whole text in quotes. If it is a note, give it a column of its own"
        )
    return Decision(decision, _value(text), " ".join(checks))


def _merged(first: DecisionRow, second: DecisionRow) -> DecisionRow:
    """What a person decided overrules an audit's listing, and nothing that was typed is lost."""
    kept, other = sorted((first, second), key=lambda row: row.decision.decision == FLAGGED)
    (verdict, text, findings), rival = kept.decision, other.decision
    if rival.decision not in (verdict, FLAGGED) or rival.text not in (text, ""):
        raise DataError(
            f"{second.spelling!r:.80} has another decision or text above. "
            "Delete one of the two rows"
        )
    if rival.decision == verdict:
        findings = " ".join(dict.fromkeys(f"{findings} {rival.findings}".split()))
    pairs = zip(first.added, second.added, strict=True)
    added = ["; ".join(dict.fromkeys(filter(None, pair))) for pair in pairs]
    return DecisionRow(kept.spelling, Decision(verdict, text, findings), added)
