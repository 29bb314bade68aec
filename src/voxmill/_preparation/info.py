"""`info`: describing a corpus as `prepare` would read it, or a store that it has made."""

import os
from contextlib import suppress
from typing import Any

import numpy as np

from voxmill._base.errors import UnlistedError, UsageError
from voxmill._corpus import CorpusSource
from voxmill._corpus.join_tables import JoinSource
from voxmill._corpus.options import ColumnOrder, ColumnRoles, ReadOptions
from voxmill._corpus.survey import survey
from voxmill._features.labels import labels_of
from voxmill._preparation.joining import joined
from voxmill._recipes.recipe import settings_of
from voxmill._storage.paths import PathLike, as_path
from voxmill._store.manifest import is_store
from voxmill._store.store import Store, open_store, view_of


def info(
    source: CorpusSource | Store,
    *,
    layout: str | None = None,
    root: PathLike | None = None,
    columns: ColumnOrder = None,
    column: ColumnRoles = None,
    encoding: str | None = None,
    join: JoinSource = None,
    run_commands: bool = False,
) -> dict[str, Any]:
    """Describe a corpus or a store. Every clip of a corpus is decoded, since headers can be wrong.

    The result for either has these keys:

    - `layout`: the corpus's layout, such as "ljspeech".
    - `utterances`, `seconds` and `speakers`: the size of the usable part.
    - `rates`: the sample rates.
    - `splits`: the number of utterances in each split.
    - `rejected`: the unusable utterances, each with its `id`, `line` and `reason`.

    For a corpus it also has:

    - `transcribed`: the number of utterances that have a transcript.
    - `columns`: the names of the corpus's other columns.
    - `understood`: where the audio, text, speaker, split and times came from, and a sample row.
    - `unread_text`: if no row has a transcript, the files and columns that may contain them.

    For a store it also has:

    - `recipe` and `settings`: the recipe's name and all its settings.
    - `features`: each feature's `dtype`, `shape` and `fingerprint`.
    - `stats`: each feature's `count`, `mean`, `std`, `min` and `max`.
    - `labels`: the id of each class of each label.
    - `spelled_with`: what the tokens are, such as letters, or None if there are none.
    - `tokeniser`: the kind of model that made the tokens, such as Whisper's, or None.
    - `dropped`: the number of characters that were dropped or unknown.
    - `bytes`: the size of the features' files.

    Args:
        source: A corpus, in any form that `prepare` takes, or a whole store or its path.
        layout: The corpus's layout, as in `prepare`.
        root: The folder where a list's relative paths start, as in `prepare`.
        columns: The fields of a list that has no header, as in `prepare`.
        column: The column that has a role, such as the text, as in `prepare`.
        encoding: The encoding of text files that are not UTF-8.
        join: A table of columns to add or replace by `id`, as in `prepare`.
        run_commands: Allow a shell to run the commands in `wav.scp`, as in `prepare`.

    Returns:
        The dict that `voxmill info --json` prints.

    Examples:
        >>> voxmill.info("corpus")["utterances"]
        12
    """
    reading = ReadOptions(layout, root, run_commands, columns, column, encoding, join)
    named = source if isinstance(source, list | tuple) else [source]
    stores = [p for p in named if isinstance(p, str | os.PathLike) and is_store(as_path(p))]
    if stores and len(named) > 1:
        raise UsageError(f"{stores[0]} is a store. Name it alone, or name only corpora.")
    if stores:
        source = open_store(stores[0])
    if not isinstance(source, Store):
        return survey(joined(reading.read(source), reading.join_tables()))
    reading.refuse_with("a store")
    return _describe_store(source)


def _describe_store(store: Store) -> dict[str, Any]:
    snapshot, settings = view_of(store).snapshot, settings_of(store.recipe)
    if len(store) != snapshot.manifest.utterances:
        raise UsageError("Only a whole store can be described, not a view. Give the view's `path`.")
    with suppress(UnlistedError):  # the keys may allow only reading
        snapshot.check_files()

    def figure(value: Any) -> Any:
        return None if np.isnan(value).any() else np.asarray(value).tolist()

    has_tokens = "tokens" in snapshot.manifest.features
    return {
        "layout": snapshot.manifest.layout,
        "utterances": len(store),
        "seconds": store.seconds,
        "speakers": len(np.unique(snapshot.numbers("speaker_id"))),
        "rates": [store.recipe["audio.rate"]] if snapshot.manifest.samples else [],
        "splits": {name: len(part) for name, part in store.splits.items()},
        "recipe": store.recipe.name,
        "settings": settings.tree(),
        "features": {
            name: {"dtype": entry.dtype, "shape": entry.shape, "fingerprint": entry.fingerprint}
            for name, entry in snapshot.manifest.features.items()
        },
        "labels": {name: each.ids for name, each in labels_of(settings).items()},
        "stats": {
            name: {key: figure(value) for key, value in vars(found).items()}
            for name, found in store.stats.items()
        },
        "bytes": sum(snapshot.shard_files().values()),
        "spelled_with": settings.text.spelled_with if has_tokens else None,
        "tokeniser": settings.text.tokeniser if has_tokens else None,
        "dropped": sum(kind != "unread" for kind in store.notices["kind"].to_pylist()),
        "rejected": store.rejected,
    }
