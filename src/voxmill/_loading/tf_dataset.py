"""A loader as a `tf.data.Dataset`."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from voxmill._base.extras import require
from voxmill._loading.collation import Batch, Collator
from voxmill._loading.loops import FREE_PEEKS
from voxmill._loading.schedule import Schedule

_READ_AHEAD = 8  # batches that tf.data may have taken when it gives its first


def make_tf_dataset(
    batches: Callable[[], Iterator[Batch]],
    schedule: Schedule,
    collator: Collator,
    steps: int | None,
    *,
    static: bool,
) -> Any:
    """Wrap a source of epochs, each of `steps` batches if that is known.

    The batch and time axes are left open, unless every batch has the same shape.
    """
    tf = require("tensorflow", "tensorflow")
    first = np.array([0])
    example = collator(first, np.array([False]), collator.draw(first, 0))

    def spec(key: str) -> Any:
        value = np.asarray(example[key])
        open_axes = 0 if static else 2 if key in collator.stored else value.ndim
        shape = (None,) * open_axes + value.shape[open_axes:]
        return tf.TensorSpec(shape, tf.string if key == "id" else value.dtype)

    passes = 0

    def one_pass() -> Iterator[Batch]:
        """tf.data reads ahead, so Keras's peek looks like a short loop. Forgive the first."""
        nonlocal passes
        if 0 < passes <= FREE_PEEKS and (left := schedule.last_loop_left_early()) is not None:
            is_short = passes == 1 and left.handed_out < min(_READ_AHEAD, len(left))
            if is_short or left.start.offset:
                schedule.go_back_to(left)
        passes += 1
        yield from batches()

    signature = {key: spec(key) for key in example}
    dataset = tf.data.Dataset.from_generator(one_pass, output_signature=signature)
    return (
        dataset if steps is None else dataset.apply(tf.data.experimental.assert_cardinality(steps))
    )
