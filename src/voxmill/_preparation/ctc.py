"""Finding the utterances whose labels cannot fit their frames under CTC."""

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError
from voxmill._features.audio import waveform_of
from voxmill._features.tokens import TokensFeature
from voxmill._preparation.run import Run
from voxmill._recipes.constraints import framings
from voxmill._recipes.schema import CorpusSettings, Settings
from voxmill.dsp._alignment import ctc_steps, describe_misfit
from voxmill.dsp._resample import resampled_length


def ctc_misfits(run: Run, settings: CorpusSettings) -> dict[int, str]:
    """Return the problem of each such row. Only labels that come close to the limit are read."""
    if settings.ctc_subsampling is None:
        return {}
    features, context, rows = run.evaluator.features, run.evaluator.context, run.good_rows()
    labels = [name for name, each in features.items() if isinstance(each, TokensFeature)]
    if (
        not (framings(context) or waveform_of(context))
        or not labels
        or features[labels[0]].varies(context)
    ):
        raise UsageError("corpus.ctc_subsampling needs frames and fixed tokens. Set it to none.")
    counts, tokens = _fewest_frames(run, rows), run.shard_indexes[labels[0]]
    entries, model = (
        tokens.find(run.keys(labels[0], rows)),
        (settings.ctc_subsampling, settings.ctc_field),
    )
    close = np.flatnonzero(ctc_steps(counts, *model) < 2 * tokens.lengths[entries] - 1)
    found = {
        int(rows[at]): describe_misfit(tokens.read(entries[at]), counts[at], *model) for at in close
    }
    return {row: problem for row, problem in found.items() if problem}


def _fewest_frames(run: Run, rows: Array) -> Array:
    """Count frames at the recipe's highest speed. Without any, a model steps through samples."""
    settings = run.evaluator.context
    assert isinstance(settings, Settings)
    name, framing = next(iter(framings(settings).items()), ("", None))
    if (shard_index := run.shard_indexes.get(name)) is not None:
        return shard_index.lengths[shard_index.find(run.keys(name, rows))]
    rate = settings.audio.rate
    fastest = max(settings.augment.speed_rates(rate), default=rate)
    samples: Array = resampled_length(run.samples(rows).astype(np.int64), fastest, rate)
    return samples if framing is None else framing.counts(samples)
