"""A row and a store, drawn in a notebook as the audit's page draws them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from voxmill._audit import page
from voxmill._audit.measuring import Measurements, unmeasured
from voxmill._audit.numbers import evenly
from voxmill._audit.sources import of_store
from voxmill._audit.stored import stored_median_pitch
from voxmill._base.progress import format_duration
from voxmill._store.row import Row
from voxmill._store.store import Store, view_of
from voxmill._store.view import View

_LISTED, _DETAILED = 200, 4


def row_html(row: Mapping[str, Any]) -> str:
    assert isinstance(row, Row)
    found = _glance(Store(View(row._snapshot, np.array([row._row]))))
    return _framed(found, {"kind": "row"})


def store_html(store: Store) -> str:
    """Only an even sample of the rows is read, so the store's size does not matter."""
    view = view_of(store)
    found = _glance(Store(view.take(evenly(len(store), _LISTED))))
    if not view.snapshot.manifest.samples:
        totals = [("Sentences", f"{len(store):,}")]
    else:
        totals = [
            ("Utterances", f"{len(store):,}"),
            ("Audio", format_duration(store.seconds)),
            ("Speakers", f"{np.count_nonzero(np.bincount(view.numbers('speaker_id'))):,}"),
        ]
    notes = [f"What follows is of {_LISTED} rows, spread evenly."] * (len(store) > _LISTED)
    totals.append(("Recipe", store.recipe.name))
    return _framed(found, {"kind": "store", "totals": totals, "notes": notes})


def _glance(store: Store) -> Measurements:
    found = unmeasured(of_store(store, rejected=False))
    found["pitch"][:] = [stored_median_pitch(found.source, row) for row in range(len(store))]
    return found


def _framed(found: Measurements, data: dict[str, Any]) -> str:
    rows = range(min(len(found.ids), _DETAILED))
    options: dict[str, Any] = {"budget": page.NOTEBOOK_BYTES, "threads": 1, "as_stored": True}
    return page.framed(page.render(found, data, rows, **options))


def html_of(item: Store | Row) -> str:
    """Return what a notebook shows for a store or for one of its rows."""
    return row_html(item) if isinstance(item, Row) else store_html(item)
