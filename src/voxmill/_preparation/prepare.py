"""`prepare`, from start to finish."""

import logging
from typing import Any

from voxmill._base.errors import UsageError
from voxmill._corpus import CorpusSource, paths_or_rows, plain_text, read_corpus
from voxmill._features.base import AUDIO
from voxmill._formats.id_lists import IdSource
from voxmill._preparation.changes import describe_reasons
from voxmill._preparation.options import Options
from voxmill._preparation.plain_text import update_from_text
from voxmill._preparation.report import Report
from voxmill._preparation.updating import compute_part, update_store
from voxmill._recipes.recipe import Recipe, bind_functions, evaluator_of, settings_of
from voxmill._recipes.recipe import recipe as load_recipe
from voxmill._storage.paths import AnyPath, PathLike, as_path
from voxmill._store.store import Store

_log = logging.getLogger("voxmill")


def prepare(
    corpus: CorpusSource,
    store: PathLike,
    recipe: Recipe | PathLike,
    *,
    layout: str | None = None,
    root: PathLike | None = None,
    jobs: int | None = None,
    strict: bool = False,
    run_commands: bool = False,
    progress: bool = True,
    exclude: IdSource = (),
    ray: str | None = None,
    isolate: bool = False,
) -> Store:
    """Compute a corpus's features into a store, and return it. A rerun computes only what changed.

    Bad utterances are skipped, logged and listed in `store.rejected`. The run fails, keeping its
    work, if none is good, or if more than both 10 and `corpus.max_rejected` of them are bad.

    Args:
        corpus: A folder, a list of clips or a file of text, or several, joined in order. Or
            rows such as `{"audio": path, "text": "Hello."}`, from any iterable.
        store: A new or empty folder, or a store to bring up to date. Both this and the corpus
            may be URLs, such as `s3://bucket/lj.store`.
        recipe: A built-in recipe's name, a TOML file, or a `Recipe`.
        layout: The corpus's layout, if it is not to be found by looking.
        root: The folder where a list's relative paths start, if not beside or above the list.
        jobs: The number of threads; by default, one for each core.
        strict: Fail if any utterance is bad, or its text loses a letter or a digit.
        run_commands: Run the commands in `wav.scp` that voxmill cannot do itself, in a shell.
        progress: Show progress on standard error.
        exclude: Ids to leave out, or a file of them such as `audit --save` writes.
        ray: The address of a Ray cluster to compute on, or "auto".
        isolate: Compute in child processes, so that a clip which crashes a decoder is rejected.
    """
    reading = {"layout": layout, "root": root, "run_commands": run_commands}
    options = Options(jobs, strict, progress, exclude, None, ray, isolate)
    made, report = prepare_with_report(
        corpus, as_path(store), load_recipe(recipe), reading, options
    )
    for line in describe_reasons(report):
        _log.info(line)
    assert made is not None  # only a part makes none
    return made


def prepare_with_report(
    corpus: CorpusSource, folder: AnyPath, recipe: Recipe, reading: dict[str, Any], options: Options
) -> tuple[Store | None, Report]:
    """Do the work of `prepare`, and say what was done. `reading` is for `read_corpus`."""
    bind_functions(recipe)
    (paths, items), layout = paths_or_rows(corpus), reading["layout"]
    needs_audio = AUDIO in evaluator_of(recipe).columns
    plain = [] if needs_audio or layout else [p for p in paths if plain_text.is_plain_text(p)]
    if paths and (layout == plain_text.NAME or plain == paths):
        return update_from_text(paths, folder, recipe, options)
    if plain:
        raise UsageError(
            f"{plain[0]} is plain text, which cannot be joined with a corpus of clips."
        )
    lenient = settings_of(recipe).corpus.max_rejected == 1 and not options.strict
    found = read_corpus(items, **reading, needs_audio=needs_audio, allow_losses=lenient)
    if (
        not needs_audio
        and not layout
        and len(found.problems(needs_text=True)) * 2 > len(found.table)
    ):
        _log.warning("If this is plain text and not a list of clips, say so with --layout text.")
    if options.part:
        return None, compute_part(found, folder, recipe, options)
    return update_store(found, folder, recipe, **vars(options))
