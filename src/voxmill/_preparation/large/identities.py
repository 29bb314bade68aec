"""Giving the rows of sections their lasting ids, and applying the user's lists of ids to them."""

import logging
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._base.errors import DataError, naming, plural
from voxmill._base.strings import normal_form
from voxmill._corpus.corpus import Corpus, conformed
from voxmill._corpus.join_tables import STRINGS, JoinTable, as_strings
from voxmill._preparation.exclusions import warn_of_unknown_ids
from voxmill._preparation.ids import is_named_by_place, new_clips, rebased_clips, recall_ids
from voxmill._preparation.joining import joined, key_column
from voxmill._preparation.large.pieces import NeedsWholeError
from voxmill._preparation.large.sections import SECTION_ROWS, Sections
from voxmill._preparation.scan import PreviousVersion
from voxmill._storage.paths import as_path, real_root
from voxmill._store.hash_cache import HashCache
from voxmill._store.known_clips import ids_meant

CLIPS = "clips"  # the name of the table with each section's own known clips

# What ties a known clip to a section's row, the surest first: columns, and the rows with them.
_TIES = (
    ("id", "NOT is_made_up"),
    ("path, text_hash", "is_made_up AND path IS NOT NULL"),
    ("text_hash", "is_numbered AND text_hash != 0"),
    ("path", "is_made_up AND path IS NOT NULL"),
    ("name, text_hash", "is_made_up"),
    ("name", "is_made_up"),
)
_OWNERS = """
    SELECT number, section FROM unowned JOIN (
        SELECT hash({columns}) AS tie, min(section) AS section FROM own WHERE {rows} GROUP BY ALL
    ) ON hash({columns}) = tie"""
_TAKEN = """
    SELECT own.section, own.id FROM own JOIN (
        SELECT hash(word) AS used, min(section) AS first, max(section) AS last FROM (
            SELECT unnest([id, name]) AS word, coalesce(section, -1) AS section
            FROM known LEFT JOIN owners USING (number)
        ) GROUP BY ALL
    ) ON hash(own.id) = used
    WHERE is_made_up AND is_usable AND (first != section OR last != section) ORDER BY section"""


def give_ids(sections: Sections, previous: PreviousVersion, hash_cache: HashCache) -> int:
    """Write each section's known clips, and give its rows the ids that those have.

    Return how many files the table `gone` has, of the clips that the corpus has lost.
    """
    scratch, known, manifest = sections.scratch, previous.clips, previous.manifest
    if known is None or manifest is None:
        for number, corpus in enumerate(sections):
            scratch.write(CLIPS, number, new_clips(corpus))
        return 0
    _share_out(known, sections)
    root, channel = as_path(manifest.corpus_root), manifest.recipe["audio"].get("channel")
    for number, corpus in enumerate(sections):
        is_own = pc.field("section") == number
        own = _taken_from(known, scratch.read("by_section", where=is_own)["number"].to_numpy())
        taken = scratch.read("taken", where=is_own)["id"].to_pylist()
        renamed, clips = recall_ids(corpus, own, root, hash_cache, channel, taken)
        if not renamed.table["id"].equals(corpus.table["id"]):
            sections[number] = renamed
        scratch.write(CLIPS, number, clips.slice(0, len(corpus.table)))
        scratch.write("gone", number, clips.slice(len(corpus.table)))
    count, roots = len(sections), (real_root(root), real_root(sections.whole.root))
    for batch in scratch.batches("lost"):
        lost = _taken_from(known, batch["number"].to_numpy())
        scratch.write("gone", count, rebased_clips(lost, *roots))
        count += 1
    for name in ("own", "known", "unowned", "owners", "by_section", "taken", "lost"):
        scratch.remove(name)
    return count


def _share_out(known: pa.Table, sections: Sections) -> None:
    """Write the tables `by_section`, `lost` and `taken`, which say whose each known clip may be."""
    scratch = sections.scratch
    columns = ["id", "name", "path", "text_hash"]
    for number, corpus in enumerate(sections):
        own, table = new_clips(corpus), corpus.table
        is_made_up = table["id_is_file_name"].fill_null(False).to_numpy()
        more = {"section": np.full(len(own), number), "is_made_up": is_made_up}
        more["is_numbered"] = is_made_up & is_named_by_place(corpus, own)
        more["is_usable"] = table["problem"].is_null()
        scratch.write("own", number, pa.table({name: own[name] for name in columns} | more))
    for number, start in enumerate(range(0, len(known), SECTION_ROWS)):
        block = known.select(columns).slice(start, SECTION_ROWS)
        scratch.write(
            "known", number, block.append_column("number", [start + np.arange(len(block))])
        )
    left = "known"
    for number, (tie, rows) in enumerate(_TIES):
        query = _OWNERS.format(columns=tie, rows=rows).replace("unowned", left)
        scratch.query(query, [left, "own"], into="owners", number=number)
        scratch.query(
            "FROM known ANTI JOIN owners USING (number)", ["known", "owners"], into="unowned"
        )
        if not scratch.count(left := "unowned"):
            break
    scratch.query("FROM owners ORDER BY section, number", ["owners"], into="by_section")
    scratch.query("SELECT number FROM unowned ORDER BY number", ["unowned"], into="lost")
    scratch.query(_TAKEN, ["own", "known", "owners"], into="taken")


def _taken_from(table: pa.Table, rows: np.ndarray) -> pa.Table:
    """Take rising rows a chunk at a time, since Arrow's own `take` would first join the chunks."""
    parts, start = [], 0
    for batch in table.to_batches():
        first, last = rows.searchsorted([start, start + len(batch)])
        parts.append(batch.take(rows[first:last] - start))
        start += len(batch)
    return pa.Table.from_batches(parts, table.schema).combine_chunks()


def ids_to_exclude(sections: Sections, listed: list[str]) -> list[str]:
    """Return the ids that a list means, going by the few clips that any entry could mean."""
    if not listed:
        return listed
    _refuse_marks(pa.array(listed, STRINGS), "the list to exclude")
    wanted = _loosely(pa.array([normal_form("NFC", each) for each in listed] + listed, STRINGS))
    near = []
    for number in range(len(sections)):
        clips = sections.scratch.read(CLIPS, number, ["id", "name", "path"])
        masks = [pc.is_in(_loosely(column), wanted).to_numpy() for column in clips.columns]
        near.append(clips.filter(np.any(masks, axis=0)))
    clips = pa.concat_tables(near).combine_chunks()
    with naming("The list to exclude"):
        meant = ids_meant(listed, clips, sections.whole.root)
    warn_of_unknown_ids(meant, clips["id"])
    return meant


def join_tables(sections: Sections, joins: list[JoinTable]) -> None:
    """Join to each section the rows that have its very ids."""
    for join in joins:
        if not len(given := _ids_in(join)):
            continue
        _refuse_marks(given, join.name)
        is_found = np.zeros(len(given), bool)
        for number in range(len(sections)):
            ids = sections.column(number, "id").combine_chunks()
            is_found |= pc.is_in(given, ids).to_numpy(zero_copy_only=False)
        _explain_others(sections, given.filter(~is_found), bool(is_found.any()), join.name)
        for number, corpus in enumerate(sections):
            if (changed := joined_by_id(corpus, join)) is not corpus:
                sections[number] = changed
                sections.whole = replace(sections.whole, understood=_with_last(sections, changed))


def _with_last(sections: Sections, joined_to: Corpus) -> list[tuple[str, dict[str, str]]]:
    """A table is named once among what gave the corpus its columns."""
    said = [(name, dict(roles)) for name, roles in sections.whole.understood]
    name, roles = joined_to.understood[-1]
    return said if said and said[-1][0] == name else [*said, (name, dict(roles))]


def joined_by_id(corpus: Corpus, join: JoinTable) -> Corpus:
    """Join those of a table's rows that have the very ids of some of a corpus's."""
    if not len(given := _ids_in(join)):
        return corpus
    is_own = pc.is_in(given, corpus.table["id"].combine_chunks())
    if not pc.any(is_own).as_py():
        return corpus
    columns = {name: values.filter(is_own) for name, values in join.columns.items()}
    return joined(corpus, [join._replace(columns=columns)])


def _ids_in(join: JoinTable) -> pa.Array:
    if not any(map(len, join.columns.values())):
        return pa.array([], STRINGS)
    return as_strings(join.columns[key_column(join)])


def _explain_others(sections: Sections, others: pa.Array, has_some: bool, source: str) -> None:
    """Warn of a table's ids that are no row's, unless they may name rows in another way."""
    if not len(others):
        return
    wanted = _loosely(others)
    if any(pc.any(pc.is_in(_loosely(names), wanted)).as_py() for names in _names(sections)):
        raise NeedsWholeError(f"{source} names some rows otherwise than by their ids")
    example = others[0].as_py() or ""
    if not has_some:
        raise DataError(
            f"No id in {source} is the corpus's. It has ids such as {example!r:.80}, and the "
            f"corpus such as {sections.column(0, 'id')[0].as_py()!r:.80}. Write them as the "
            "corpus does."
        )
    logging.getLogger("voxmill").warning(
        f"The corpus lacks {plural(len(others), 'id')} of those in {source}, such as "
        f"{example!r:.80}. Check that the table is this corpus's."
    )


def _names(sections: Sections) -> Iterator[pa.ChunkedArray]:
    """Yield all that a row may go by."""
    names = ("id", "shared_name", "audio_file", "audio_member", "recording")
    for corpus in sections:
        yield from conformed(corpus.table, pa.schema(dict.fromkeys(names, STRINGS))).columns


def _loosely(names: pa.Array) -> pa.Array:
    """Keep what all ways of writing an id share: no folder, ending, spaces or leading zeros."""
    bare = pc.replace_substring_regex(pc.utf8_trim_whitespace(names), r".*[/\\]|\.\w*$", "")
    return pc.utf8_ltrim(bare, "'0")


def _refuse_marks(ids: pa.Array, source: str) -> None:
    if pc.any(pc.match_substring_regex(ids, r"@[0-9a-f]")).as_py():
        raise NeedsWholeError(f"{source} knows some rows by their audio")
