"""Silero's neural detector of speech, run from the ONNX file in its package.

The package itself is not imported, since that leaves PyTorch with one thread.
"""

from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import missing_extra, require

_FILE = "data/silero_vad_16k_sequence.onnx"
_WINDOW, _CONTEXT, _STATE = 512, 64, 128  # samples at 16 kHz, those before them, and its LSTM's


def _model_file() -> Path | None:
    package = find_spec("silero_vad")
    path = Path(package.origin).parent / _FILE if package and package.origin else None
    return path if path and path.exists() else None


class Silero:
    """The loaded model, which threads may share."""

    @staticmethod
    def is_installed() -> bool:
        return bool(_model_file() and find_spec("onnxruntime"))

    def __init__(self) -> None:
        runtime, path = require("onnxruntime", "silero"), _model_file()
        if path is None:
            raise missing_extra("silero-vad 6.3 or later", "silero")
        options = runtime.SessionOptions()
        options.inter_op_num_threads = options.intra_op_num_threads = 1
        self._session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def start(self) -> Callable[[Array, int], Array]:
        """Return a function from a recording's next samples to the chance of speech in each hop."""
        state = dict.fromkeys("hc", np.zeros((1, 1, _STATE), np.float32))
        before = np.zeros(_CONTEXT, np.float32)

        def detect(samples: Array, hop: int) -> Array:
            whole = np.pad(np.append(before, samples), (0, -len(samples) % _WINDOW))
            windows = np.lib.stride_tricks.sliding_window_view(whole, _CONTEXT + _WINDOW)
            given = {"input": windows[::_WINDOW].copy(), **state}
            chances, state["h"], state["c"] = self._session.run(["speech_probs", "hn", "cn"], given)
            before[:] = whole[-_CONTEXT:]
            return np.asarray(chances.reshape(-1)[np.arange(0, len(samples), hop) // _WINDOW])

        return detect
