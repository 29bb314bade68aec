"""The generator behind FastPitch's Triton accuracy checks."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError
from voxmill._base.threads import run_in_order, thread_count
from voxmill._storage.paths import PathLike
from voxmill.compat._core import Variant
from voxmill.compat.fastpitch._cmudict import cmudict
from voxmill.compat.fastpitch._items import Items, collate

TritonBatch = tuple[Array, dict[str, Array], dict[str, Array]]


def get_dataloader_fn(
    batch_size: int = 8,
    precision: str = "fp16",
    heteronyms_path: PathLike = "cmudict/heteronyms",
    cmudict_path: PathLike = "cmudict/cmudict-0.7b",
    dataset_path: PathLike = "./LJSpeech_1.1",
    filelist: PathLike = "filelists/ljs_audio_pitch_text_test.txt",
    text_cleaners: Sequence[str] = ["english_cleaners_v2"],
    n_mel_channels: int = 80,
    symbol_set: str = "english_basic",
    p_arpabet: float = 1.0,
    n_speakers: int = 1,
    load_mel_from_disk: bool = False,
    load_pitch_from_disk: bool = True,
    pitch_mean: float | None = 214.72203,
    pitch_std: float | None = 65.72038,
    max_wav_value: float = 32768.0,
    sampling_rate: int = 22050,
    filter_length: int = 1024,
    hop_length: int = 256,
    win_length: int = 1024,
    mel_fmin: float = 0.0,
    mel_fmax: float | None = 8000.0,
    *,
    pitch_variant: Variant = "0.9",
    transliteration: PathLike | None = None,
) -> Callable[[], Iterator[TritonBatch]]:
    """Return a function that yields the list once, as `(ids, inputs, outputs)` in NumPy.

    As in FastPitch, `ids` numbers the batch's slots and not its rows, and `OUTPUT__2` is zeros.
    """
    if batch_size < 1:
        raise UsageError(f"batch_size is {batch_size}, but must be 1 or more.")
    if p_arpabet:
        cmudict.initialize(cmudict_path, heteronyms_path)
    items = Items(
        dataset_path,
        filelist,
        text_cleaners,
        n_mel_channels,
        symbol_set,
        p_arpabet,
        n_speakers,
        load_mel_from_disk,
        load_pitch_from_disk,
        pitch_mean,
        pitch_std,
        max_wav_value,
        sampling_rate,
        filter_length,
        hop_length,
        win_length,
        mel_fmin,
        mel_fmax,
        pitch_variant=pitch_variant,
        transliteration=transliteration,
    )
    floats = np.float16 if precision == "fp16" else np.float32

    def make(first: int) -> TritonBatch:
        rows = range(first, min(first + batch_size, len(items)))
        text, _, mel, frames, _, pitch, energy, *_ = collate([items[row] for row in rows])
        outputs = {
            "OUTPUT__0": mel.astype(floats),
            "OUTPUT__1": frames,
            "OUTPUT__2": np.zeros(pitch.shape, floats),
            "OUTPUT__3": pitch.astype(floats),
            "OUTPUT__4": energy.astype(floats),
        }
        return np.arange(first, first + batch_size, dtype=np.int64), {"INPUT__0": text}, outputs

    def batches() -> Iterator[TritonBatch]:
        threads = min(4, thread_count(None))
        return run_in_order(make, range(0, len(items), batch_size), threads=threads, ahead=threads)

    return batches


# Triton's tools make an option of each parameter, and give its annotation to argparse as `type`.
# So at run time each annotation must be what reads the option's text.
get_dataloader_fn.__annotations__ |= {
    **dict.fromkeys(("heteronyms_path", "cmudict_path", "dataset_path", "filelist"), str),
    **dict.fromkeys(("text_cleaners", "pitch_variant", "transliteration"), str),
    **dict.fromkeys(("pitch_mean", "pitch_std", "mel_fmax"), float),
}
