"""Reading the lists that change a corpus: the ids to exclude, and the tables to join."""

import logging
import os

import pyarrow as pa
import pyarrow.compute as pc

from voxmill._base.errors import plural
from voxmill._corpus.decisions import holds_decisions, read_decisions
from voxmill._corpus.join_tables import JoinTable
from voxmill._corpus.options import ReadOptions
from voxmill._formats.decision_lists import KEEP
from voxmill._formats.id_lists import IdSource, read_ids
from voxmill._storage.paths import as_path
from voxmill._store.snapshot import Snapshot

EXCLUDED = "it is in the list of utterances to exclude"

_log = logging.getLogger("voxmill")


def read_lists(exclude: IdSource | None, reading: ReadOptions) -> tuple[list[str], list[JoinTable]]:
    """Return the ids and the tables. A review's file needs both options, so warn if it has one."""
    ids, joins = [] if exclude is None else read_ids(exclude), reading.join_tables()
    reviews = {join.path.resolve(): join for join in joins if join.path and join.is_review}
    for path, join in reviews.items():
        not_kept = join.columns["id"].filter(pc.not_equal(join.columns["decision"], KEEP))
        if missed := set(not_kept.to_pylist()).difference(ids):
            _log.warning(
                f"{path.name} rejects {plural(len(missed), 'utterance')}, which --join does not "
                f"leave out. To do so, add --exclude {path}."
            )
    if not isinstance(exclude, str | os.PathLike):
        return ids, joins
    if as_path(exclude).resolve() not in reviews and holds_decisions(exclude):
        decisions = read_decisions(exclude).values()
        if corrected := sum(bool(each.text) for each in decisions if each.decision == KEEP):
            _log.warning(
                f"{exclude} corrects {plural(corrected, 'text')}, which --exclude does not use. "
                f"To do so, add --join {exclude}."
            )
    return ids, joins


def warn_of_unknown_ids(exclude: list[str], ids: pa.ChunkedArray) -> None:
    listed = pa.array(exclude, pa.large_string())
    if exclude and len(unknown := listed.filter(pc.invert(pc.is_in(listed, ids.combine_chunks())))):
        _log.warning(
            f"The corpus lacks {plural(len(unknown), 'id')} of those to exclude, such as "
            f"{unknown[0].as_py()!r}. Check that the list is this corpus's."
        )


def warn_of_dropped_lists(
    previous: Snapshot | None, columns: list[str], exclude: list[str]
) -> None:
    """A store follows the options of each run, so one that leaves them out undoes a review."""
    if previous is None or previous.manifest.is_plain_text:
        return
    was_excluded = pc.match_substring(previous.table("rejected")["reason"], EXCLUDED)
    if not exclude and (count := pc.sum(was_excluded).as_py()):
        _log.warning(
            f"The store's last version left out {plural(count, 'utterance')} by --exclude, and "
            "this one excludes none. If that is not meant, run again with that option."
        )
    if "decision" in previous.column_names and "decision" not in columns:
        _log.warning(
            "The store's last version had a review's decisions, and this one lacks them and any "
            "corrected texts. If that is not meant, run again with their file as --join."
        )


def warn_of_unused_corrections(joins: list[JoinTable], text_column: str | None) -> None:
    """A review corrects the column `text`, which a recipe that names another does not read."""
    for join in joins if text_column not in (None, "text") else ():
        if join.is_review and join.columns["text"].null_count < len(join.columns["text"]):
            _log.warning(
                f"The corrected texts in {join.name} are not used, since corpus.text_column is "
                f"{text_column!r}. If they are of that column, join a copy of the file in which "
                f"the column text is called {text_column}."
            )
