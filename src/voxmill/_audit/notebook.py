"""A row or a store, drawn in a notebook as the audit's page draws them."""

from typing import Any

import numpy as np

from voxmill._audit.acoustics import evenly
from voxmill._audit.measuring import measure_texts
from voxmill._audit.page import NOTEBOOK_BYTES, in_iframe, render
from voxmill._audit.sources import store_source
from voxmill._base.progress import format_duration
from voxmill._store.store import Store, view_of
from voxmill._store.view import Row, view_of_row

_LISTED, _DETAILED = 200, 4  # rows


def html_of(item: Store | Row) -> str:
    """Return the display. It reads only an even sample of a store's rows, whatever their number."""
    if isinstance(item, Row):
        return _display(Store(view_of_row(item)), {"kind": "row"})
    view = view_of(item)
    if not view.snapshot.manifest.samples:
        totals = [("Sentences", f"{len(item):,}")]
    else:
        totals = [
            ("Utterances", f"{len(item):,}"),
            ("Audio", format_duration(item.seconds)),
            ("Speakers", f"{np.count_nonzero(np.bincount(view.numbers('speaker_id'))):,}"),
        ]
    totals.append(("Recipe", item.recipe.name))
    notes = [f"What follows is of {_LISTED} rows, spread evenly."] if len(item) > _LISTED else []
    sample = Store(view.take(evenly(len(item), _LISTED)))
    return _display(sample, {"kind": "store", "totals": totals, "notes": notes})


def _display(store: Store, data: dict[str, Any]) -> str:
    found = measure_texts(store_source(store, with_rejected=False))
    found["pitch"][:] = [found.source.stored_median_pitch(row) for row in range(len(store))]
    rows = range(min(len(store), _DETAILED))
    return in_iframe(render(found, data, rows, budget=NOTEBOOK_BYTES, threads=1, as_stored=True))


row_html = html_of  # MOVED
store_html = html_of  # MOVED
