"""`audit`, from start to finish."""

import os
from collections.abc import Iterable
from typing import Any

from voxmill._audit import checks as shard_index
from voxmill._audit.findings import Check
from voxmill._audit.measuring import USUAL_LOUDNESS, Measurements, measure
from voxmill._audit.recogniser import Recogniser, listen
from voxmill._audit.result import Audit
from voxmill._audit.sources import Source, of_corpus, of_store
from voxmill._base.errors import UsageError, plural
from voxmill._base.threads import thread_count
from voxmill._corpus import CorpusSource, read_corpus
from voxmill._recipes.recipe import Recipe
from voxmill._recipes.recipe import recipe as load_recipe
from voxmill._storage.paths import PathLike, as_path
from voxmill._store.manifest import is_store
from voxmill._store.sentences import Sentences
from voxmill._store.store import Store, open_store, view_of


def audit(
    source: CorpusSource | Store,
    *,
    recipe: Recipe | PathLike | None = None,
    asr: PathLike | None = None,
    only: Iterable[str] | None = None,
    skip: Iterable[str] = (),
    layout: str | None = None,
    root: PathLike | None = None,
    jobs: int | None = None,
    run_commands: bool = False,
    progress: bool = True,
) -> Audit:
    """Find what is wrong with a corpus or a store. Nothing is changed.

    Args:
        source: A corpus, as `prepare` takes it; or a store, a view or a store's path.
        recipe: For a corpus, the recipe whose symbols and dictionary its texts should fit.
        asr: A Hugging Face recogniser's name or folder, to compare the transcripts with.
        only, skip: The names of the checks to make, by default all, and of those to leave out.
        layout, root, jobs, run_commands, progress: As for `prepare`.
    """
    checks, threads = shard_index.choose(only, skip), thread_count(jobs)
    if asr is None:
        if only is not None and any(check.name == "asr" for check in checks):
            raise UsageError("The check asr needs a recogniser. Name one with --asr.")
        checks = [check for check in checks if check.name != "asr"]
    opened = _open(source, recipe, {"layout": layout, "root": root, "run_commands": run_commands})
    recogniser = None
    if asr is not None and any(check.name == "asr" for check in checks):
        if opened.audio == "none":
            raise UsageError(
                f"A recogniser needs audio, but {opened.name} holds none, and its corpus's cannot "
                "be read. Audit the corpus."
            )
        recogniser = Recogniser(os.fspath(asr))  # before the long work, in case it fails
    found = measure(opened, threads=threads, progress=progress)
    if recogniser:
        listen(found, recogniser, progress=progress)
    return judge(found, checks, threads)


def judge(found: Measurements, checks: list[Check], threads: int) -> Audit:
    """Make those of the checks that the measurements allow."""
    skipped: dict[str, str] = {}
    for names, why in shard_index.obstacles(found):
        skipped |= {c.name: why for c in checks if c.name in names and c.name not in skipped}
    made = {c: shard_index.run_check(c, found) for c in checks if c.name not in skipped}
    notes = [note for _, own in made.values() for note in own]
    if found.source.audio == "none" and "quiet" not in skipped:
        scale = f"scaled so that the median clip has {USUAL_LOUDNESS} dB"
        notes.append(f"Levels come from the spectrogram, {scale}.")
    if found.changed and not any(check.name == "changed" for check in made):
        count = plural(len(found.changed), "clip")
        notes.append(f"Not heard: {count} that changed since the store was made. Prepare it again.")
    flags = {check: own for check, (own, _) in made.items()}
    return Audit(found, flags, notes, skipped, threads)


def _open(source: Any, recipe: Recipe | PathLike | None, reading: dict[str, Any]) -> Source:
    if isinstance(source, str | os.PathLike) and is_store(as_path(source)):
        source = open_store(source)
    if not isinstance(source, Store):
        chosen = None if recipe is None else load_recipe(recipe)
        return of_corpus(read_corpus(source, **reading, allow_losses=True), chosen)
    if recipe is not None:
        raise UsageError("A store is audited with its own recipe. Give none, or audit the corpus.")
    snapshot = view_of(source).snapshot
    if isinstance(snapshot, Sentences):
        raise UsageError(f"{source.path} holds plain text, and an audit is of speech.")
    return of_store(source, rejected=len(source) == snapshot.manifest.utterances)
