"""Numbering speakers. A store's table of them only grows."""

import logging
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._corpus.rows import UNNAMED_SPEAKER
from voxmill._io.arrays import Array


def number_speakers(
    table: pa.Table, fixed: Mapping[str, int], earlier: Mapping[str, int]
) -> tuple[dict[str, int], Array]:
    """Return the table of speakers, and each row's id.

    A speaker takes the first of these ids that is free: the one `fixed` by the recipe, the one from
    an `earlier` version of the store, the corpus's own number, the next after the highest.
    """
    encoded = table["speaker"].combine_chunks().dictionary_encode()
    names = encoded.dictionary.to_pylist()
    own = table["speaker_id"].take(pc.index_in(encoded.dictionary, table["speaker"])).to_pylist()
    kept = [pair for pair in earlier.items() if pair[0] != UNNAMED_SPEAKER or pair[0] in names]
    speakers, taken = dict(fixed), set(fixed.values())
    for name, number in (*kept, *zip(names, own, strict=True)):
        if name not in speakers and number is not None and number not in taken:
            speakers[name] = number
            taken.add(number)
    newcomers = [name for name in names if name not in speakers]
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
