"""TensorFlowTTS's Tacotron 2 dataset, over a dump folder or a store.

A source knows each array by a file's name. It has `ids`, their `speakers`, and for each query their
`files`. Batches are made in NumPy, and TensorFlow is imported when they are asked for.
"""

import fnmatch
import io
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from voxmill._base.arrays import Array, npy_bytes
from voxmill._base.errors import DataError, UsageError, plural, require, suggest
from voxmill._exchange.tensorflow_tts import KINDS, NORMALISED, Dump, Kind, mask_of, mel_scaling
from voxmill._storage.paths import PathLike, RemotePath, as_path
from voxmill.compat import _core
from voxmill.compat._core import Recycler, Scaling, Store, open_if_store, pad, pad_matrices

__all__ = ["CharactorMelDataset"]

LoadFunction = Callable[[Any], Any]
MapFunction = Callable[[dict[str, Any]], dict[str, Any]]

_PADDED = ("input_ids", "mel_gts", "g_attentions")
# A call from tf.data into Python takes about as long as TensorFlow does to pad so many bytes.
_WORTH_A_CALL = 12 * 2**20
_FILES = ("charactor_files", "mel_files", "align_files")
_log = logging.getLogger("voxmill")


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
        for name, value in (("g", g), ("looseness", looseness)):
            if not value > 0:
                raise UsageError(f"{name} is {value!r}, but must be above 0.")
        _require_whole("reduction_factor", reduction_factor)
        self.charactor_load_fn, self.mel_load_fn = charactor_load_fn, mel_load_fn
        self.mel_length_threshold, self.reduction_factor = mel_length_threshold, reduction_factor
        self.mel_pad_value, self.char_pad_value = mel_pad_value, char_pad_value
        self.ga_pad_value, self.g, self.use_fixed_shapes = ga_pad_value, g, use_fixed_shapes
        self._looseness, self._reduce_masks = looseness, reduce_masks
        queries = [charactor_query, mel_query]
        if align_query and len(align_query) > 1:
            queries.append(align_query)
        self._source = _open_source(root_dir, queries)
        self._mel_shapes: dict[str, tuple[int, ...]] = {}
        self.utt_ids = self._source.ids
        self.charactor_files, self.mel_files, self.align_files = [*self._source.files, []][:3]
        self.char_lengths = [len(self._counts(f, charactor_load_fn)) for f in self.charactor_files]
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
            if (at := positions.get(_as_str(name))) is None:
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
        _require_whole("batch_size", batch_size)
        listed = [
            tuple(_as_str(entry.get(key) or "") for key in ("utt_ids", *_FILES))
            for entry in self.generator(*self.get_args())
        ]
        entries = [entry for entry in listed if self._is_long_enough(self._frames(entry[2]))]
        _log_dropped(len(listed), len(entries), batch_size if drop_remainder else 1)

        collator = _Collator(
            bins=next(iter(self._mel_shapes.values()))[1],
            reduction_factor=self.reduction_factor,
            width=self.g,
            scaling=self._source.scaling(self.mel_files[0], self.mel_load_fn),
            pad_values=(self.char_pad_value, self.mel_pad_value, self.ga_pad_value),
            fixed=(self.max_char_length, self.max_mel_length) if self.use_fixed_shapes else None,
        )
        builder = _DatasetBuilder(
            count=len(entries),
            load=lambda position: self._item(*entries[position]),
            collator=collator,
            largest=(self.max_char_length, self.max_mel_length),
            batch_size=batch_size,
            drop_remainder=drop_remainder,
            allow_cache=allow_cache,
            is_shuffle=is_shuffle,
            reshuffle_each_iteration=reshuffle_each_iteration,
        )
        return builder.dataset(map_fn)

    def _item(self, name: str, tokens_file: str, mel_file: str, align_file: str) -> "_Item":
        tokens = self._source.load(tokens_file, self.charactor_load_fn)
        mel = self._source.load(mel_file, self.mel_load_fn)
        mask = None
        if align_file:
            mask = self._source.load(align_file, np.load)
            if mask.ndim == 1:
                mask = mask_of(mask.astype(np.int64), len(tokens), self._looseness)
            if self._reduce_masks and mask.shape[1] > self._steps(len(mel)):
                mask = _core.per_decoder_step(mask.T, self.reduction_factor).T
        return _Item(name, tokens, self._source.speakers.get(name, 0), mel, mask)

    def _counts(self, file: str, function: LoadFunction) -> Array:
        """Load a vector of ids or durations."""
        values = self._source.load(file, function)
        try:
            return _core.as_counts(values, file)
        except DataError as error:
            raise DataError(f"{error}.") from None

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
            shape = (tokens, int(self._counts(file, np.load).sum()))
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


def _as_str(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _require_whole(name: str, value: Any) -> None:
    if not isinstance(value, Integral) or value < 1:
        raise UsageError(f"{name} is {value!r}, but must be a whole number, 1 or more.")


def _log_dropped(listed: int, kept: int, multiple: int) -> None:
    if kept < listed:
        _log.warning(
            f"mel_length_threshold leaves out {listed - kept:,} of {plural(listed, 'utterance')}."
        )
    if tail := kept % multiple:
        rest = ", and there is no batch at all" if tail == kept else ""
        _log.warning(
            f"Each epoch drops {tail:,} of {plural(kept, 'utterance')}, which do not fill a batch "
            f"of {multiple}{rest}. For evaluation, pass drop_remainder=False."
        )


def _open_source(root: Store | PathLike, queries: list[str]) -> "_DumpSource | _StoreSource":
    """Open a view, a store, a split of one as in "lj.store/train", or a dump folder."""
    if isinstance(root, Store):
        return _StoreSource(root, queries)
    path = as_path(root)
    if (store := open_if_store(path)) is not None:
        return _StoreSource(store, queries)
    if (store := open_if_store(path.parent)) is not None:
        splits = store.splits
        if path.name not in splits:
            advice = suggest(path.name, splits) if splits else "It has none."
            raise UsageError(f"{path.parent} has no split {path.name!r}. {advice}")
        return _StoreSource(splits[path.name], queries)
    if isinstance(path, RemotePath):
        raise UsageError(f"root_dir is {path}, which is no store. A dump must be on a disk.")
    if not path.is_dir():
        raise UsageError(f"root_dir is {path}, but there is no such folder. Check the path.")
    return _DumpSource(path, queries)


class _DumpSource:
    """A dump folder, whose files are paired by utterance."""

    def __init__(self, root: Path, queries: list[str]) -> None:
        dump = Dump(root)
        found = dump.paired(queries)
        mapper = dump.mapper()
        self.ids = list(found[queries[0]])
        self.speakers = {n: mapper.speakers.get(mapper.speaker_of(n) or "", 0) for n in self.ids}
        self.files = [[str(found[query][name]) for name in self.ids] for query in queries]

    def load(self, file: str, function: LoadFunction) -> Array:
        try:
            return np.asarray(function(file))
        except Exception as error:  # a user's function may raise anything
            raise DataError(f"{file} cannot be loaded ({error!r}). Write it again.") from error

    def shape(self, file: str, function: LoadFunction) -> tuple[int, ...]:
        if function is np.load:
            function = partial(np.load, mmap_mode="r")
        return self.load(file, function).shape

    def scaling(self, file: str, function: LoadFunction) -> Scaling | None:
        return None


class _StoreSource:
    """A store, in the order and under the names that its dump folder would have."""

    def __init__(self, store: Store, queries: list[str]) -> None:
        if not len(store):
            raise UsageError("The view has no utterances. Check its filter or split.")
        self._path = store.path
        self._reader = _core.StoreReader(store)
        if self._reader.spells_at_random:
            raise UsageError(f"{store.path} spells words at random. Prepare it with tacotron2.")
        self._scaling = mel_scaling(store) if "mel" in self._reader.features else None
        ids = list(store.ids)
        splits = store.table["split"].to_pylist()
        order = sorted(range(len(ids)), key=lambda at: (splits[at] or "", f"{ids[at]}-ids.npy"))
        self.ids = [ids[at] for at in order]
        self.speakers = dict(zip(ids, self._reader.numbers("speaker_id").tolist(), strict=True))
        self.files: list[list[str]] = []
        self._arrays: dict[str, tuple[Kind, str, int]] = {}  # each file's kind, feature and row
        for query in queries:
            kind, name = self._matching(query)
            files = [f"{store.path}/{each}{kind.ending}.npy" for each in self.ids]
            self._arrays |= {file: (kind, name, at) for file, at in zip(files, order, strict=True)}
            self.files.append(files)

    def _matching(self, query: str) -> tuple[Kind, str]:
        """Return the kind of file that a query asks for, and the feature that gives it."""
        kinds = {kind: name for name, kind in KINDS.items() if name in self._reader.features}
        if "durations" in self._reader.features:
            kinds.setdefault(KINDS["masks"], "durations")
        if "mel" in self._reader.features:
            kinds[NORMALISED] = "mel"
            if self._scaling is None:
                del kinds[KINDS["mel"]]
        for kind, name in kinds.items():
            if fnmatch.fnmatchcase(f"id{kind.ending}.npy", query):
                return kind, name
        raise UsageError(
            f"Nothing in the store {self._path} answers to {query!r}. It has: "
            f"{', '.join(kind.query for kind in kinds)}."
        )

    def load(self, file: str, function: LoadFunction) -> Array:
        """A function other than `numpy.load` is given a `.npy` file in memory."""
        _, name, position = self._arrays[file]
        values = self._reader.read(name, position)
        if name == "masks":
            values = values.reshape(-1, len(self._reader.read("tokens", position))).T
        if function is np.load:
            return values
        if scaling := self.scaling(file, np.load):
            values = scaling.apply(values)
        return np.asarray(function(io.BytesIO(npy_bytes(values))))

    def scaling(self, file: str, function: LoadFunction) -> Scaling | None:
        """Return the normalisation that `load` leaves to the collator, which is quicker at it."""
        normalised = self._arrays[file][0] == NORMALISED
        return self._scaling if normalised and function is np.load else None

    def shape(self, file: str, function: LoadFunction) -> tuple[int, ...]:
        return self.load(file, function).shape


class _Item(NamedTuple):
    """One utterance's arrays, before padding."""

    name: str
    tokens: Array
    speaker: int
    mel: Array
    mask: Array | None  # (tokens, decoder steps)


@dataclass(frozen=True)
class _Collator:
    """The function that pads items into a batch, whose arrays are in the order of `fields`."""

    bins: int
    reduction_factor: int
    width: float
    scaling: Scaling | None  # of mels
    pad_values: tuple[int, float, float]  # of ids, mels and attention
    fixed: tuple[int, int] | None  # the tokens and frames of every batch
    # Apart, so that a mel never takes the larger block that the next attention needs.
    mel_memory: Recycler = field(default_factory=Recycler)
    attention_memory: Recycler = field(default_factory=Recycler)

    def fields(self) -> dict[str, tuple[str, tuple[int | None, ...]]]:
        """Return each field's type, and its shape for one item."""
        tokens, frames = self.fixed or (None, None)
        steps = None if frames is None else frames // self.reduction_factor
        return {
            "utt_ids": ("string", ()),
            "input_ids": ("int32", (tokens,)),
            "input_lengths": ("int32", ()),
            "speaker_ids": ("int32", ()),
            "mel_gts": ("float32", (frames, self.bins)),
            "mel_lengths": ("int32", ()),
            "real_mel_lengths": ("int32", ()),
            "g_attentions": ("float32", (tokens, steps)),
        }

    def __call__(self, items: Sequence[_Item]) -> list[Array]:
        names, tokens, speakers, mels, masks = zip(*items, strict=True)
        token_pad, mel_pad, mask_pad = self.pad_values
        lengths, frames = (np.array([*map(len, each)], np.int32) for each in (tokens, mels))
        steps = -(-frames // np.int32(self.reduction_factor))
        padded_frames = steps * np.int32(self.reduction_factor)
        most_tokens, most_frames = self.fixed or (int(lengths.max()), int(padded_frames.max()))
        shape = (most_tokens, most_frames // self.reduction_factor)
        if masks[0] is None:
            attention = self.attention_memory.empty((len(items), *shape), np.float32)
            _core.guided_attention(lengths, steps, attention, width=self.width, pad=mask_pad)
        else:
            widest = (most_tokens, max(mask.shape[1] for mask in masks))
            attention = pad_matrices(
                masks, shape if self.fixed else widest, mask_pad, self.attention_memory
            )
        return [
            np.array([name.encode() for name in names], object),
            pad(tokens, np.int32, most_tokens, token_pad),
            lengths,
            np.array(speakers, np.int32),
            pad(mels, np.float32, most_frames, mel_pad, self.scaling, self.mel_memory),
            padded_frames,
            frames,
            attention,
        ]


@dataclass(frozen=True)
class _DatasetBuilder:
    """The items of a dataset, and the two ways in which they become a `tf.data.Dataset`."""

    count: int
    load: Callable[[int], _Item]
    collator: _Collator
    largest: tuple[int, int]  # the most tokens and frames of any item
    batch_size: int
    drop_remainder: bool
    allow_cache: bool
    is_shuffle: bool
    reshuffle_each_iteration: bool

    def dataset(self, map_fn: MapFunction | None) -> Any:
        """Pad whole batches in Python, unless tf.data would do it sooner or `map_fn` needs that.

        A user's function must see items without padding. Cached items stay in TensorFlow, so that
        later epochs never enter Python, unless batches are large enough to repay the call.
        """
        tf = require("tensorflow", "tensorflow")
        positions = tf.data.Dataset.range(self.count)
        tokens, frames = self.largest
        values = frames * self.collator.bins + tokens * frames // self.collator.reduction_factor
        is_small = 4 * self.batch_size * values < _WORTH_A_CALL
        if map_fn is None and not (self.allow_cache and is_small):
            load = cache(self.load) if self.allow_cache else self.load
            chosen = self._shuffled(positions).batch(self.batch_size, self.drop_remainder)
            batches = _made_in_python(
                chosen, lambda rows: self.collator([*map(load, rows.tolist())]), self.collator
            )
        else:
            batches = self._padded_by_tensorflow(self._items(positions), map_fn)
        options = tf.data.Options()
        options.autotune.enabled = False  # nothing is left to tune, and it times every step
        return batches.prefetch(2).with_options(options)

    def _shuffled(self, items: Any) -> Any:
        if not (self.is_shuffle and self.count):
            return items
        return items.shuffle(self.count, None, self.reshuffle_each_iteration)

    def _items(self, positions: Any) -> Any:
        """Return the items, unpadded. Only cached ones are shuffled after they are loaded."""
        order = positions if self.allow_cache else self._shuffled(positions)
        unpadded = replace(self.collator, fixed=None)

        def item(position: Array) -> list[Any]:
            return [values[0] for values in unpadded([self.load(int(position))])]

        items = _made_in_python(order, item, unpadded)
        return self._shuffled(items.cache()) if self.allow_cache else items

    def _padded_by_tensorflow(self, items: Any, map_fn: MapFunction | None) -> Any:
        tf = require("tensorflow", "tensorflow")
        items = items if map_fn is None else items.map(map_fn)
        shapes = tf.nest.map_structure(lambda spec: spec.shape, items.element_spec)
        pads = tf.nest.map_structure(lambda spec: tf.zeros((), spec.dtype), items.element_spec)
        for key, value in zip(_PADDED, self.collator.pad_values, strict=True):
            if isinstance(pads, dict) and key in pads:
                pads[key] = tf.cast(value, pads[key].dtype)
                fixed = self.collator.fields()[key][1]
                if shapes[key].rank == len(fixed):
                    pairs = zip(shapes[key], fixed, strict=True)
                    shapes[key] = [own or size for own, size in pairs]
        return items.padded_batch(self.batch_size, shapes, pads, self.drop_remainder)


def _made_in_python(positions: Any, make: Callable[[Array], list[Any]], collator: _Collator) -> Any:
    """Map a dataset of positions to items, or one of lists of positions to batches."""
    tf = require("tensorflow", "tensorflow")
    fields = collator.fields()

    def call(chosen: Any) -> dict[str, Any]:
        values = tf.numpy_function(make, [chosen], [tf.as_dtype(t) for t, _ in fields.values()])
        for value, (_, shape) in zip(values, fields.values(), strict=True):
            value.set_shape((*chosen.shape, *shape))
        return dict(zip(fields, values, strict=True))

    return positions.map(call, num_parallel_calls=2)
