"""Stores whose texts are all that matters."""

import voxmill
from support import voice


def text_store(folder, rows, recipe, samples=3000, **options):
    """Prepare texts, or rows of cells, each with a short clip."""
    cells = [{"text": row} if isinstance(row, str) else row for row in rows]
    clips = ({"array": voice(n, samples), "sampling_rate": 22050} for n in range(len(rows)))
    rows = [{"id": f"u{n}", "audio": clip, **cells[n]} for n, clip in enumerate(clips)]
    return voxmill.prepare(rows, folder, recipe, progress=False, **options)


def said(store, name="tokens"):
    return [store.recipe.decode(row[name]) for row in store]
