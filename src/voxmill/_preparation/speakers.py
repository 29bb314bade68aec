"""Numbering speakers. A store's table of them only grows."""

import logging
import time
from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._base.arrays import Array
from voxmill._corpus.corpus import UNNAMED_SPEAKER

OWN_SPEAKERS = "own_speakers"  # the table as it was, while a recipe gives its speakers other ids
_SCHEMA = pa.schema(
    {
        "name": pa.string(),
        "id": pa.int64(),
        "joined": pa.int64(),
        "borrowed": pa.bool_(),
        "first_id": pa.int64(),
    }
)


def speaker_tables(
    table: pa.Table,
    fixed: Mapping[str, int],
    unnamed: Collection[str],
    earlier: Mapping[str, int],
    recorded: Mapping[str, pa.Table],
) -> tuple[dict[str, pa.Table], Array]:
    """Return the tables of speakers, and each row's id. `recorded` has the last version's tables.

    A speaker has `joined` at 0 if the first version had them, and else at a time in nanoseconds.
    One is `borrowed` who is another corpus's unnamed speaker, and came with a recipe. Their
    `first_id` keeps their place in a mix, if a recipe gives them another id.
    """
    own, last = recorded.get(OWN_SPEAKERS), recorded.get("speakers")
    if own is not None and not fixed:
        earlier = {each["name"]: each["id"] for each in own.to_pylist()}
        own, last = None, own
    present = set(table["speaker"].unique().to_pylist())
    kept = dict(earlier)
    if present.isdisjoint(unnamed) and UNNAMED_SPEAKER not in present:
        kept.pop(UNNAMED_SPEAKER, None)  # the corpus has come to name its speakers
    elif not kept and not fixed and UNNAMED_SPEAKER in {*unnamed} - present:
        kept[UNNAMED_SPEAKER] = 0  # as in the store that the recipe is from
    speakers, ids = _numbered(table, fixed, kept)
    if own is None and any(speakers[name] != number for name, number in kept.items()):
        own = last

    before = {each["name"]: each for each in last.to_pylist()} if last is not None else {}
    vacated = {each["id"]: each for name, each in before.items() if name not in speakers}
    latest = max((each.get("joined", 0) for each in before.values()), default=0)
    rows = []
    for name, number in speakers.items():
        was = before.get(name) or vacated.get(number, {})
        is_old = was or name in earlier or not earlier
        joined = was.get("joined", 0) if is_old else max(time.time_ns(), latest + 1)
        borrowed = was.get("borrowed", name in unnamed and name not in present)
        first_id = was.get("first_id", was.get("id", number))
        rows.append(
            {
                "name": name,
                "id": number,
                "joined": joined,
                "borrowed": borrowed,
                "first_id": first_id,
            }
        )
        latest = max(latest, joined)
    tables = {"speakers": pa.Table.from_pylist(rows, _SCHEMA)}
    return tables | ({} if own is None else {OWN_SPEAKERS: own}), ids


def _numbered(
    table: pa.Table, fixed: Mapping[str, int], earlier: Mapping[str, int]
) -> tuple[dict[str, int], Array]:
    """Return the table of speakers, and each row's id.

    A speaker takes the first of these ids that is free: the one `fixed` by the recipe, the one from
    an `earlier` version of the store, the corpus's own number, the next after the highest.
    """
    encoded = table["speaker"].combine_chunks().dictionary_encode()
    names = encoded.dictionary.to_pylist()
    own = table["speaker_id"].take(pc.index_in(encoded.dictionary, table["speaker"])).to_pylist()
    speakers, taken = dict(fixed), set(fixed.values())
    for name, number in (*earlier.items(), *zip(names, own, strict=True)):
        if name not in speakers and number is not None and number not in taken:
            speakers[name] = number
            taken.add(number)
    newcomers = [name for name in dict.fromkeys([*names, *earlier]) if name not in speakers]
    speakers |= {name: n for n, name in enumerate(newcomers, max(taken, default=-1) + 1)}
    if moved := [
        n for n, number in zip(names, own, strict=True) if number not in (None, speakers[n])
    ]:
        logging.getLogger("voxmill").warning(
            f"The corpus's speaker {moved[0]} has the id {speakers[moved[0]]} in this store, since "
            "ids that were given earlier never change. To keep its own, prepare a new store."
        )
    ids = np.array([speakers[name] for name in names], np.int64)[encoded.indices.to_numpy()]
    return dict(sorted(speakers.items(), key=lambda item: item[1])), ids
