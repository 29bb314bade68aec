"""One audit's work: opening its source and its models, and then measuring and checking."""

import os
from collections.abc import Iterable

from voxmill._audit import text_checks as text
from voxmill._audit.checklist import choose_checks
from voxmill._audit.dnsmos import Dnsmos, rate_quality
from voxmill._audit.findings import Findings, run_checks
from voxmill._audit.listening import listen
from voxmill._audit.measuring import measure
from voxmill._audit.sources import Source, corpus_source, store_source
from voxmill._audit.transcripts import score_transcripts
from voxmill._base.errors import UsageError
from voxmill._base.threads import thread_count
from voxmill._corpus import CorpusSource
from voxmill._corpus.options import ReadOptions
from voxmill._recipes.recipe import Recipe, settings_of
from voxmill._recipes.recipe import recipe as load_recipe
from voxmill._recognition.recogniser import Recogniser
from voxmill._storage.paths import PathLike, as_path
from voxmill._store.manifest import is_store
from voxmill._store.store import Store, open_store, view_of


class AuditJob:
    """An audit that is ready to run. Whatever can be refused before the long work, is."""

    def __init__(
        self,
        source: CorpusSource | Store,
        reading: ReadOptions,
        *,
        recipe: Recipe | PathLike | None,
        asr: PathLike | None,
        dnsmos: bool,
        only: Iterable[str] | None,
        skip: Iterable[str] | None,
        jobs: int | None,
        decisions: PathLike | None = None,
    ) -> None:
        self.checks = choose_checks(only, skip)
        self.threads = thread_count(jobs)
        if asr is None and text.asr in self.checks:
            if only is not None:
                raise UsageError("The check asr needs a recogniser. Name one with --asr.")
            self.checks.remove(text.asr)
        self.asr = os.fspath(asr) if asr is not None and text.asr in self.checks else None
        self.dnsmos = dnsmos
        self.source = _open(source, reading, recipe, decisions)
        if (self.asr or dnsmos) and self.source.audio == "none":
            raise UsageError(
                f"{'A recogniser' if self.asr else 'DNSMOS'} needs audio, but {self.source.name} "
                "holds none, and its corpus's cannot be read. Audit the corpus."
            )
        self._rater = Dnsmos() if dnsmos else None
        self._recogniser = Recogniser(self.asr) if self.asr else None

    def run(self, *, progress: bool) -> Findings:
        found = measure(self.source, threads=self.threads, progress=progress)
        if text.misaligned in self.checks:
            score_transcripts(found, threads=self.threads, progress=progress)
        if self._recogniser:
            listen(found, self._recogniser, progress=progress)
        if self._rater:
            rate_quality(found, self._rater, threads=self.threads, progress=progress)
        return run_checks(found, self.checks)


def _open(
    source: CorpusSource | Store,
    reading: ReadOptions,
    recipe: Recipe | PathLike | None,
    decisions: PathLike | None,
) -> Source:
    if isinstance(source, str | os.PathLike) and is_store(as_path(source)):
        source = open_store(source)
    if not isinstance(source, Store):
        chosen = None if recipe is None else load_recipe(recipe)
        settings = None if chosen is None else settings_of(chosen)
        corpus = reading.read(source, settings)
        return corpus_source(corpus, chosen, reading.join_tables(), decisions)
    if recipe is not None:
        raise UsageError("A store is audited with its own recipe. Give none, or audit the corpus.")
    reading.refuse_with("a store")
    manifest = view_of(source).snapshot.manifest
    if manifest.is_plain_text:
        raise UsageError(f"{source.path} holds plain text, and an audit is of speech.")
    return store_source(
        source, with_rejected=len(source) == manifest.utterances, decisions=decisions
    )
