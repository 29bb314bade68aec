"""Trying a recipe on a sample of all the sections, which settles the settings for each."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from voxmill._corpus.repeats import groups_of
from voxmill._corpus.uncut import warn_of_uncut_recordings
from voxmill._features.alignments import aligner_features_of
from voxmill._features.base import AUDIO
from voxmill._features.tokens import tokens_of
from voxmill._preparation.fit import reads_speakers
from voxmill._preparation.ids import new_clips
from voxmill._preparation.large.pieces import NeedsWholeError
from voxmill._preparation.large.sections import Sections
from voxmill._preparation.readings import WholeText
from voxmill._preparation.scan import PreviousVersion, Scan, match_recipe, with_text_from
from voxmill._recipes.recipe import Recipe, evaluator_of, settings_of
from voxmill._storage.paths import AnyPath
from voxmill._text.detection import spread

_SAMPLED = 2**12  # rows, besides those that each section has of its own languages


def try_recipe(
    sections: Sections,
    recipe: Recipe,
    exclude: list[str],
    previous: PreviousVersion,
    store: AnyPath,
) -> tuple[Scan, WholeText]:
    """Match a recipe to rows from all over a corpus, among them one in each language and task."""
    settings = settings_of(recipe)
    telling = [settings.text.language_column, settings.text.tasks_from, "split"]
    telling += [feature.language_column for feature in tokens_of(settings).values()]
    columns = [name for name in dict.fromkeys(telling) if name]
    samples = []
    for corpus in sections:
        if settings.corpus.valid_share and corpus.table["split"].null_count:
            raise NeedsWholeError("corpus.valid_share draws from all its rows at once")
        samples.append(_sample_of(corpus.table, exclude, columns, _SAMPLED // len(sections)))
    sample = replace(sections.whole, table=pa.concat_tables(samples).combine_chunks())
    if not len(sample.table):
        raise NeedsWholeError("none of its rows can be used")
    if AUDIO in evaluator_of(recipe).columns:
        warn_of_uncut_recordings(sample)
    scan = match_recipe(sample, recipe, new_clips(sample), (), previous, store)
    if aligner_features_of(scan.settings) or scan.settings.text.reads_textgrids:
        raise NeedsWholeError("its durations are found or learnt for all its rows at once")
    if reads_speakers(scan):
        raise NeedsWholeError("a feature reads the speakers' ids, which all its rows decide")
    table = with_text_from(sample, settings.corpus.text_column).table
    return scan, WholeText(scan.settings.text, table.take(np.unique(groups_of(table, columns))))


def _sample_of(table: pa.Table, exclude: list[str], columns: list[str], count: int) -> pa.Table:
    """Return about so many usable rows, and the first with each set of values in these columns."""
    is_listed = pc.is_in(table["id"], pa.array(exclude, pa.large_string()))
    good = table.filter(pc.and_not(table["problem"].is_null(), is_listed))
    if not len(good):
        return good
    return good.take(np.union1d(groups_of(good, columns), spread(len(good), max(16, count))))
