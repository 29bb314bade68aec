"""`CharactorMelDataset`: its arguments, the checks of its files, and the hooks of subclasses."""

import logging
from collections.abc import Iterable, Iterator
from numbers import Integral
from typing import Any

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, UsageError, plural, require
from voxmill._exchange.tensorflow_tts import mask_of
from voxmill._storage.paths import PathLike
from voxmill.compat._core import Store, as_counts, per_decoder_step
from voxmill.compat.tensorflow_tts._batches import Collator, DatasetBuilder, Item, MapFunction
from voxmill.compat.tensorflow_tts._sources import LoadFunction, open_source

_FILES = ("charactor_files", "mel_files", "align_files")


class CharactorMelDataset:
    """Token ids, mels and guided attention for Tacotron 2, with TensorFlowTTS's arguments.

    `root_dir` is a dump folder, a store, a split of one such as "lj.store/train", or a view. Files
    are paired by utterance. An `align_query` finds forced-alignment masks, or durations to make
    them from with this `looseness`. Masks are brought to the decoder's rate, unless `reduce_masks`
    is false.
    """

    def __init__(
        self,
        dataset: str,
        root_dir: Store | PathLike,
        charactor_query: str = "*-ids.npy",
        mel_query: str = "*-norm-feats.npy",
        align_query: str = "",
        charactor_load_fn: LoadFunction = np.load,
        mel_load_fn: LoadFunction = np.load,
        mel_length_threshold: int = 0,
        reduction_factor: int = 1,
        mel_pad_value: float = 0.0,
        char_pad_value: int = 0,
        ga_pad_value: float = -1.0,
        g: float = 0.2,
        use_fixed_shapes: bool = False,
        *,
        looseness: float = 3.5,
        reduce_masks: bool = True,
    ) -> None:
        _require_positive(g=g, looseness=looseness)
        _require_whole(reduction_factor=reduction_factor)
        self.charactor_load_fn, self.mel_load_fn = charactor_load_fn, mel_load_fn
        self.mel_length_threshold, self.reduction_factor = mel_length_threshold, reduction_factor
        self.mel_pad_value, self.char_pad_value = mel_pad_value, char_pad_value
        self.ga_pad_value, self.g, self.use_fixed_shapes = ga_pad_value, g, use_fixed_shapes
        self._looseness, self._reduce_masks = looseness, reduce_masks
        queries = [charactor_query, mel_query]
        if align_query and len(align_query) > 1:
            queries.append(align_query)
        self._source = open_source(root_dir, queries)
        self._mel_shapes: dict[str, tuple[int, ...]] = {}
        self.utt_ids = self._source.ids
        self.charactor_files, self.mel_files, self.align_files = [*self._source.files, []][:3]
        self.char_lengths = [len(self._tokens(file)) for file in self.charactor_files]
        self.mel_lengths = [self._frames(file) for file in self.mel_files]
        self.max_char_length = max(self.char_lengths)
        self.max_mel_length = self._in_whole_steps(max(self.mel_lengths))
        alignments = zip(self.align_files, self.char_lengths, self.mel_lengths, strict=False)
        for file, *sizes in alignments:
            self._check_alignment(file, *sizes)

    def __name__(self) -> str:
        return "CharactorMelDataset"

    def get_len_dataset(self) -> int:
        """Count the utterances that pass `mel_length_threshold`."""
        return sum(map(self._is_long_enough, self.mel_lengths))

    def get_args(self) -> list[list[str]]:
        return [self.utt_ids]

    def get_output_dtypes(self) -> dict[str, Any]:
        string = require("tensorflow", "tensorflow").string
        return dict.fromkeys(("utt_ids", "mel_files", "charactor_files", "align_files"), string)

    def generator(self, utt_ids: Iterable[str | bytes]) -> Iterator[dict[str, Any]]:
        """Yield each utterance's id and files. `create` batches whatever this yields."""
        positions = {name: at for at, name in enumerate(self.utt_ids)}
        for name in utt_ids:
            at = positions.get(_as_str(name))
            if at is None:
                raise UsageError(f"The dataset has no utterance {_as_str(name)!r}.")
            yield {
                "utt_ids": name,
                "mel_files": self.mel_files[at],
                "charactor_files": self.charactor_files[at],
                "align_files": self.align_files[at] if self.align_files else "",
            }

    def create(
        self,
        allow_cache: bool = False,
        batch_size: int = 1,
        is_shuffle: bool = False,
        map_fn: MapFunction | None = None,
        reshuffle_each_iteration: bool = True,
        drop_remainder: bool = True,
    ) -> Any:
        """Return a `tf.data.Dataset` of batches. `map_fn` sees each item before it is padded."""
        _require_whole(batch_size=batch_size)
        listed = [
            tuple(_as_str(entry.get(key) or "") for key in ("utt_ids", *_FILES))
            for entry in self.generator(*self.get_args())
        ]
        entries = [entry for entry in listed if self._is_long_enough(self._frames(entry[2]))]
        _log_dropped(len(listed), len(entries), batch_size if drop_remainder else 1)

        def load(position: int) -> Item:
            return self._item(*entries[position])

        collator = Collator(
            bins=next(iter(self._mel_shapes.values()))[1],
            reduction_factor=self.reduction_factor,
            width=self.g,
            scaling=self._source.scaling(self.mel_files[0], self.mel_load_fn),
            pad_values=(self.char_pad_value, self.mel_pad_value, self.ga_pad_value),
            fixed=(self.max_char_length, self.max_mel_length) if self.use_fixed_shapes else None,
        )
        builder = DatasetBuilder(
            count=len(entries),
            load=load,
            collator=collator,
            largest=(self.max_char_length, self.max_mel_length),
            batch_size=batch_size,
            drop_remainder=drop_remainder,
            allow_cache=allow_cache,
            is_shuffle=is_shuffle,
            reshuffle_each_iteration=reshuffle_each_iteration,
        )
        return builder.dataset(map_fn)

    def _item(self, name: str, tokens_file: str, mel_file: str, align_file: str) -> Item:
        tokens = self._source.load(tokens_file, self.charactor_load_fn)
        mel = self._source.load(mel_file, self.mel_load_fn)
        mask = None
        if align_file:
            mask = self._source.load(align_file, np.load)
            if mask.ndim == 1:
                mask = mask_of(mask.astype(np.int64), len(tokens), self._looseness)
            if self._reduce_masks and mask.shape[1] > self._steps(len(mel)):
                mask = per_decoder_step(mask.T, self.reduction_factor).T
        return Item(name, tokens, self._source.speakers.get(name, 0), mel, mask)

    def _tokens(self, file: str) -> Array:
        return _checked_counts(self._source.load(file, self.charactor_load_fn), file)

    def _frames(self, file: str) -> int:
        if file not in self._mel_shapes:
            shape = self._source.shape(file, self.mel_load_fn)
            first, usual = next(iter(self._mel_shapes.items()), (file, shape))
            if len(shape) != 2 or 0 in shape or shape[1] != usual[1]:
                other = "" if first == file else f" like {first}, which is {usual}"
                raise DataError(f"{file} has the shape {shape}, not (frames, bins){other}. Fix it.")
            self._mel_shapes[file] = shape
        return self._mel_shapes[file][0]

    def _check_alignment(self, file: str, tokens: int, frames: int) -> None:
        shape = self._source.shape(file, np.load)
        if len(shape) == 1:
            shape = (tokens, int(_checked_counts(self._source.load(file, np.load), file).sum()))
            if shape[1] != frames:
                raise DataError(
                    f"The durations in {file} add up to {shape[1]:,} frames, but its mel has "
                    f"{frames:,}. Align it again, with the same hop and trimming."
                )
        most = self._in_whole_steps(frames)
        if len(shape) != 2 or shape[0] != tokens or not 0 < shape[1] <= most:
            raise DataError(
                f"{file} gives a mask of shape {shape}, but its utterance has {tokens} ids and "
                f"{frames} frames. Align it again."
            )
        if self.use_fixed_shapes and not self._reduce_masks and shape[1] > self._steps(frames):
            raise UsageError(
                f"{file} is {shape[1]} frames wide, but the decoder takes {self._steps(frames)} "
                "steps. With fixed shapes and a reduction factor, pass reduce_masks=True."
            )

    def _steps(self, frames: int) -> int:
        return -(-frames // self.reduction_factor)

    def _in_whole_steps(self, frames: int) -> int:
        return self._steps(frames) * self.reduction_factor

    def _is_long_enough(self, frames: int) -> bool:
        return self._in_whole_steps(frames) > (self.mel_length_threshold or 0)


def _checked_counts(values: Array, file: str) -> Array:
    try:
        return as_counts(values, file)
    except DataError as error:
        raise DataError(f"{error}.") from None


def _as_str(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _require_positive(**arguments: Any) -> None:
    for name, value in arguments.items():
        if not value > 0:
            raise UsageError(f"{name} is {value!r}, but must be above 0.")


def _require_whole(**arguments: Any) -> None:
    for name, value in arguments.items():
        if not isinstance(value, Integral) or value < 1:
            raise UsageError(f"{name} is {value!r}, but must be a whole number, 1 or more.")


def _log_dropped(listed: int, kept: int, multiple: int) -> None:
    log = logging.getLogger("voxmill")
    if kept < listed:
        log.warning(
            f"mel_length_threshold leaves out {listed - kept:,} of {plural(listed, 'utterance')}."
        )
    if tail := kept % multiple:
        rest = ", and there is no batch at all" if tail == kept else ""
        log.warning(
            f"Each epoch drops {tail:,} of {plural(kept, 'utterance')}, which do not fill a batch "
            f"of {multiple}{rest}. For evaluation, pass drop_remainder=False."
        )
