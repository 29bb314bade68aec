"""Making a store from the files that another pipeline prepared."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from voxmill._base.errors import UsageError
from voxmill._exchange.icefall import read_archive
from voxmill._exchange.tensorflow_tts import read_dump
from voxmill._preparation.options import Options
from voxmill._preparation.plain_text import tokens_name, update_sentences
from voxmill._preparation.prepare import update_store
from voxmill._preparation.report import Report
from voxmill._preparation.vocabulary import check_marks
from voxmill._recipes.recipe import Recipe, recipe, settings_of
from voxmill._storage.paths import AnyPath, PathLike, as_path
from voxmill._store.store import Store
from voxmill._store.writer import open_writer


def import_store(
    source: PathLike,
    store: PathLike,
    overrides: Mapping[str, Any] | None = None,
    *,
    strict: bool = False,
    progress: bool = True,
) -> Store:
    """Copy another pipeline's features into a store, without computing them again.

    This is the command `voxmill import`.

    Args:
        source: A TensorFlowTTS dump folder, icefall's archive of language-model data, or a folder
            with icefall's `lm_data.pt` and perhaps `bpe.model`.
        store: A new or empty folder, or a store to bring up to date.
        overrides: Settings that the source does not record, such as `audio.rate` or `text.model`.
        strict: Fail if any utterance is bad.
        progress: Show progress on standard error.

    Returns:
        The store.
    """
    return import_with_report(Path(source), as_path(store), overrides or {}, strict, progress)[0]


def import_with_report(
    source: Path, store: AnyPath, overrides: Mapping[str, Any], strict: bool, progress: bool
) -> tuple[Store, Report]:
    if not source.exists():
        raise UsageError(f"There is nothing at {source} to import. Check the path.")
    if source.is_dir() and (archives := sorted(p.name for p in source.glob("*lm_data*.pt"))):
        if "lm_data.pt" not in archives:
            raise UsageError(
                f"{source} has icefall's archives. Name the one to import: {', '.join(archives)}."
            )
        if (source / "bpe.model").is_file():
            overrides = {"text.model": source / "bpe.model", **overrides}
        source /= "lm_data.pt"
        logging.getLogger("voxmill").info(f"Importing {source}.")
    if source.is_dir():
        corpus, chosen = read_dump(source, overrides)
        return update_store(corpus, store, chosen, Options(strict=strict, progress=progress))
    return _import_archive(source, store, recipe("lm", overrides), progress)


def _import_archive(
    source: Path, store: AnyPath, chosen: Recipe, progress: bool
) -> tuple[Store, Report]:
    tokens_name(chosen)
    archive = read_archive(source)
    largest = archive.words.values.max(initial=0)
    if not chosen["text.model"]:
        chosen = recipe(chosen, {"text.symbols": "imported"})
    elif largest >= len(chosen.symbols):
        raise UsageError(
            f"{source} has the token {largest}, but text.model has {len(chosen.symbols)} pieces. "
            "Name the model that the archive was made with."
        )
    else:
        check_marks(settings_of(chosen))
    with open_writer(store) as writer:
        return update_sentences(archive.blocks(), [source], writer, chosen, "icefall", progress)
