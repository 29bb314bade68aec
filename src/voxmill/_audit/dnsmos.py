"""Rating speech from 1 to 5 with DNSMOS P.835 (Reddy, Gopal and Cutler, ICASSP 2022).

The model is run from the ONNX file in Microsoft's package `speechmos`. The package itself is not
imported, since it needs librosa and requests, and gives each call every core.
"""

from collections.abc import Callable
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from voxmill._audio.passes import each_row
from voxmill._audit.acoustics import Audio
from voxmill._audit.measuring import Measurements
from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, missing_extra, require
from voxmill.dsp._resample import resample

COLUMNS = ("dnsmos_signal", "dnsmos_background", "dnsmos")  # in the order of the model's outputs

_FILE = "dnsmos_models/sig_bak_ovr.onnx"
_RATE = 16_000
_SECONDS = 9.01  # of a window
_WINDOW = round(_SECONDS * _RATE)
# Microsoft's polynomials from each output to listeners' scores: the factors of x², x and 1.
_CALIBRATION = np.array(
    [
        [-0.08397278, 1.22083953, 0.0052439],
        [-0.13166888, 1.60915514, -0.39604546],
        [-0.06766283, 1.11546468, 0.04602535],
    ]
)


class Dnsmos:
    """The loaded model, which threads may share."""

    def __init__(self) -> None:
        runtime, package = require("onnxruntime", "dnsmos"), find_spec("speechmos")
        path = Path(package.origin).parent / _FILE if package and package.origin else None
        if path is None or not path.exists():
            raise missing_extra("speechmos", "dnsmos")
        options = runtime.SessionOptions()
        options.inter_op_num_threads = options.intra_op_num_threads = 1
        self._session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])

    def __call__(self, samples: Array, rate: int) -> Array:
        """Return a clip's scores, in the order of `COLUMNS`. Each is the mean of its windows'."""
        heard = np.clip(resample(samples, rate, _RATE), -1, 1).astype(np.float32)
        doublings = max(0, int(np.ceil(np.log2(_WINDOW / len(heard)))))
        heard = np.tile(heard, 2**doublings)
        outputs = [
            self._session.run(None, {"input_1": heard[None, start : start + _WINDOW]})[0][0]
            for start in _window_starts(len(heard))
        ]
        return np.asarray(np.polyval(_CALIBRATION.T, np.array(outputs, np.float64)).mean(axis=0))


def _window_starts(samples: int) -> list[int]:
    """Return the windows that `speechmos` rates, so that scores compare with published ones.

    They start a second apart. It drops those whose end is rounded down in floating point, such as
    the ones that start from 7 to 23 s.
    """
    seconds = range(max(1, samples // _RATE - 9))
    return [s * _RATE for s in seconds if int((s + _SECONDS) * _RATE) - s * _RATE == _WINDOW]


def rate_quality(found: Measurements, model: Dnsmos, *, threads: int, progress: bool) -> None:
    """Add `COLUMNS` to the measurements, with NaN for the rows that have no speech to hear."""
    source = found.source
    scores = np.full((len(COLUMNS), len(source.table)), np.nan)
    rows = np.flatnonzero(~np.isnan(found.of_speech("rate")))

    def rate(row: int, read: Callable[[], Audio]) -> Array:
        audio = read()
        return model(audio.samples, audio.rate)

    results = each_row(
        "Rating", source.table, rows, source.readers, rate, threads=threads, progress=progress
    )
    with closing(results):
        for row, result in results:
            if not isinstance(result, DataError):
                scores[:, row] = result
    found.columns.update(zip(COLUMNS, scores, strict=True))


def describe_quality(found: Measurements) -> list[str]:
    """Return a note on the overall scores, if there are any."""
    scores = found.columns.get("dnsmos")
    if scores is None or np.isnan(scores).all():
        return []
    return [
        f"DNSMOS has a median of {np.nanmedian(scores):.2f} out of 5. The lowest is "
        f"{np.nanmin(scores):.2f}, for {found.ids[int(np.nanargmin(scores))]}. --measurements and "
        "--html give each clip's scores."
    ]
