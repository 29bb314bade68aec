"""A batch, and the recurrent states that come with it."""

from collections.abc import Sequence
from typing import Any

from voxmill._base.errors import UsageError, suggest

Shapes = list[tuple[str, tuple[int, ...]]]

_STATES = {"gru": "h", "lstm": "ch", "bigru": "h", "bilstm": "ch"}


class SimpleBatch:
    """Named inputs and labels. An iterator's also has `input_lengths` and `label_lengths`."""

    def __init__(
        self,
        data_names: Sequence[str],
        data: Sequence[Any],
        label_names: Sequence[str],
        label: Sequence[Any],
    ) -> None:
        self.data_names, self.data = data_names, data
        self.label_names, self.label = label_names, label
        self.pad = 0
        self.index = self.effective_sample_count = None

    @property
    def provide_data(self) -> Shapes:
        return [(name, x.shape) for name, x in zip(self.data_names, self.data, strict=True)]

    @property
    def provide_label(self) -> Shapes:
        return [(name, x.shape) for name, x in zip(self.label_names, self.label, strict=True)]


def initial_states(rnn_type: str, hidden: Sequence[int] | int, batch_size: int) -> Shapes:
    """Return `init_states` for a "gru", "lstm", "bigru" or "bilstm" with layers of these sizes."""
    if rnn_type not in _STATES:
        raise UsageError(f"There is no network {rnn_type!r}. {suggest(rnn_type, _STATES)}")
    hidden = [hidden] if isinstance(hidden, int) else hidden
    directions = ("forward_", "backward_") if rnn_type.startswith("bi") else ("",)
    return [
        (f"{direction}l{layer}_init_{state}", (batch_size, size))
        for state in _STATES[rnn_type]
        for direction in directions
        for layer, size in enumerate(hidden)
    ]
