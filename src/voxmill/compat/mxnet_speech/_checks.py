"""Checking a partition before training on it."""

import logging
from collections.abc import Sequence

from voxmill._base.errors import DataError, plural, printable
from voxmill.compat.mxnet_speech._generator import DataGenerator, Utterance
from voxmill.compat.mxnet_speech._labels import labels_of
from voxmill.dsp._ctc import describe_misfit

_LISTED = 20


def check_partition(
    datagen: DataGenerator,
    utterances: Sequence[Utterance],
    *,
    partition: str,
    is_bi_graphemes: bool,
    most_frames: int | None,
    most_labels: int,
    subsampling: int,
    field: int,
) -> tuple[list[int], list[str]]:
    """Return each utterance's frames, and the paths of those that CTC cannot fit.

    Raises DataError, naming them all, if any would stop an epoch.
    """
    counts, faults, misfits = [], [], {}
    for (_, path, text), frames in zip(utterances, datagen._frame_counts(utterances), strict=True):
        place = datagen._place(partition, path, text)
        if isinstance(frames, DataError):
            faults.append(f"{place}{frames}")
            continue
        try:
            labels = labels_of(text, is_bi_graphemes)
            if frames > (most_frames or frames):
                raise DataError(f"It has {frames:,} frames, and seq_length is {most_frames:,}.")
            if len(labels) > most_labels:
                raise DataError(f"It has {len(labels):,} labels, and num_label is {most_labels:,}.")
        except DataError as error:
            faults.append(f"{place}{path}: {error}")
            continue
        counts.append(frames)
        if misfit := describe_misfit(labels, frames, subsampling, field):
            misfits[path] = f"{place}{path}: {misfit}."
    if faults:
        raise DataError(_listing(f"{plural(len(faults), 'utterance')} cannot be used:", faults))
    if misfits:
        heading = f"CTC cannot learn from {plural(len(misfits), 'utterance')}:"
        logging.getLogger("voxmill").warning(_listing(heading, list(misfits.values())))
    return counts, list(misfits)


def _listing(heading: str, lines: list[str]) -> str:
    more = [f"and {len(lines) - _LISTED:,} more"] * (len(lines) > _LISTED)
    return "\n  ".join([heading, *map(printable, lines[:_LISTED]), *more])
