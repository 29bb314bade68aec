"""NeMo's dataset, with its collate function and its normaliser and tokenisers."""

import json
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import DataError, MissingExtraError, UsageError, require
from voxmill._formats.torch_files import read_saved
from voxmill._storage.downloads import is_hub_name
from voxmill._storage.paths import PathLike
from voxmill._storage.reading import File, read_bytes
from voxmill._storage.text_files import read_text
from voxmill._text.nemo import AlbertTokeniser
from voxmill.compat import _core
from voxmill.compat._core import AUDIO, Draws, ItemEpochs, Pipeline, Scaling, pad, pad_matrices
from voxmill.compat.nemo import _options
from voxmill.compat.nemo._files import Entry, Folder, filter_files, naming, read_entries
from voxmill.compat.nemo._options import DEFAULT, TYPES, Options, check_table, load_config

torch = require("torch", "torch")
_Dataset: Any = torch.utils.data.Dataset

# The name by which NeMo's model loads ALBERT, so that one cached copy or folder serves both.
_ALBERT = "albert-base-v2"
_WITH_LENGTHS = ("audio", "text", "log_mel", "pitch", "energy", "reference_audio")
# NeMo's arguments after sup_data_path, in its order.
_MORE_POSITIONAL = (
    *("max_duration", "min_duration", "ignore_file"),
    *("trim", "trim_ref", "trim_top_db", "trim_frame_length", "trim_hop_length"),
    *("n_fft", "win_length", "hop_length", "window", "n_mels", "lowfreq", "highfreq"),
    *("segment_max_duration", "pitch_augment", "cache_pitch_augment", "pad_multiple"),
)


def _name_of(kind: object) -> object:
    """NeMo's models and scripts ask for a type by its class, which has a `name`."""
    return getattr(kind, "name", kind)


class _TypeList(list[str]):
    """A list of names of types, in which NeMo's class for a type is found too."""

    def __contains__(self, kind: object) -> bool:
        return super().__contains__(_name_of(kind))


class _TypeSet(frozenset[str]):
    """A set of names of types, in which NeMo's class for a type is found too."""

    def __contains__(self, kind: object) -> bool:
        return super().__contains__(_name_of(kind))


class TTSDataset(_Dataset):  # type: ignore[misc]
    """NeMo's `TTSDataset`, with its arguments. An item is a dict of tensors, by type of data.

    The tokeniser and the normaliser may be NeMo's objects, or their tables from a configuration.
    There are two more keywords: `pitch_variant`, and `seed`, which is by default PyTorch's.
    """

    filter_files = staticmethod(filter_files)
    _pitch_variant: ClassVar[str | None] = None  # the default, if `replace_datasets` chose one

    def __init__(
        self,
        manifest_filepath: PathLike | Sequence[PathLike],
        sample_rate: int,
        text_tokenizer: Any,
        tokens: Sequence[str] | None = None,
        text_normalizer: Any = None,
        text_normalizer_call_kwargs: Mapping[str, Any] | None = None,
        text_tokenizer_pad_id: int | None = None,
        sup_data_types: Sequence[str] | None = None,
        sup_data_path: PathLike | None = None,
        *later: Any,
        **others: Any,
    ) -> None:
        if len(later) > len(_MORE_POSITIONAL):
            raise UsageError(f"Arguments after {_MORE_POSITIONAL[-1]} must be given by name.")
        for name, value in zip(_MORE_POSITIONAL, later, strict=False):
            if name in others:
                raise UsageError(f"{name} is given both by position and by name. Give it once.")
            others[name] = value
        others |= {"manifest_filepath": manifest_filepath, "sample_rate": sample_rate}
        others.setdefault("pitch_variant", self._pitch_variant)
        others |= {"sup_data_types": sup_data_types, "sup_data_path": sup_data_path}
        options = _options.read_options(others)
        self.sample_rate = options.sample_rate
        self.sup_data_types = _TypeList(dict.fromkeys(options.sup_data_types))
        self.sup_data_types_set = _TypeSet(self.sup_data_types)
        self._folder = Folder(options, trusted=True)
        self._entries = entries = read_entries(options)
        self.lengths = [entry.size // (options.n_fft // 2) for entry in entries]
        texts = _normalised_texts(entries, text_normalizer, text_normalizer_call_kwargs)
        self._texts = texts
        self._tokens = _Tokens(entries, texts, text_tokenizer, text_tokenizer_pad_id)
        self.text_tokenizer, self.text_tokenizer_pad_id = text_tokenizer, self._tokens.pad_id
        stretched = options.use_beta_binomial_interpolator or self._tokens.probability is not None
        form = "interpolated" if stretched else "exact"
        self._prior = Pipeline("nemo-fastpitch", {"features.prior.form": form})
        self._pitch_scalings = _pitch_scalings(entries, options)
        self._precomputed: dict[str, list[Array]] = {}
        mel_pad = self._folder.pipeline.recipe["features.mel.pad_value"]
        self._pad_values = {"text": self.text_tokenizer_pad_id, "log_mel": mel_pad}
        if "lm_tokens" in self.sup_data_types:
            self.lm_model_tokenizer = LmTokenizer(options.lm_model)
            self.lm_padding_value = self.lm_model_tokenizer._convert_token_to_id("<pad>")
            self._pad_values["lm_tokens"] = self.lm_padding_value
            self._precomputed["lm_tokens"] = self.lm_model_tokenizer.encode_transcripts(
                texts, text_tokenizer, pad_with_space=self._tokens.pad_with_space
            )
        if "durations" in self.sup_data_types:
            self._precomputed["durations"] = _durations(entries, options.durs_file)
        self._references = _references(entries, options)
        self._is_seeded = options.seed is not None
        self._seed = torch.initial_seed() if options.seed is None else options.seed
        self._epochs = ItemEpochs(len(entries))

    @classmethod
    def from_config(
        cls, *overrides: str, config_name: str = DEFAULT, config_path: PathLike | None = None
    ) -> "TTSDataset":
        """Return the dataset of a configuration, with overrides as the script takes them."""
        return cls(**load_config(config_path, config_name, overrides).get("dataset", {}))

    @property
    def data(self) -> tuple[dict[str, Any], ...]:
        """What the manifests say of each item, under NeMo's keys. Changing it changes no item."""
        return self._data

    @cached_property
    def _data(self) -> tuple[dict[str, Any], ...]:
        return tuple(
            {
                "audio_filepath": entry.line.audio,
                "original_text": entry.line.raw_text,
                "normalized_text": text,
                "mel_filepath": entry.line.mel_file,
                "duration": entry.line.seconds,
                "speaker_id": entry.line.speaker,
            }
            for entry, text in zip(self._entries, self._texts, strict=True)
        )

    def __len__(self) -> int:
        return len(self._entries)

    def set_epoch(self, epoch: int) -> None:
        """Make random draws depend only on the seed, this epoch and the utterance.

        Until it is called, an item's n-th reading on a rank counts as an epoch of its own.
        """
        self._epochs.move_to(epoch, is_set=True)

    def __getitem__(self, index: int) -> dict[str, Any]:
        entry, pipeline = self._entries[index], self._folder.pipeline
        with naming(entry.place):
            utterance, item, _ = self._folder.fetch(entry)
            item["audio"] = utterance.samples
            frames = self._folder.frames(utterance)
            mel_file = entry.line.mel_file
            if "log_mel" in item and mel_file and Path(mel_file).is_file():
                item["log_mel"] = pipeline.read_saved("mel", File(read_bytes(mel_file), mel_file))
        # Workers start each epoch with copies of one generator, so they would repeat its draws.
        in_worker = torch.utils.data.get_worker_info() is not None
        is_fixed = self._is_seeded or self._epochs.is_set
        draws = Draws(entry.name, self._seed, self._epochs.epoch_of(index))
        item["text"] = self._tokens.ids(index, draws, reseed=in_worker or is_fixed)
        if self._references:
            # NeMo draws from Python's global generator, which PyTorch seeds anew in each worker.
            generator = random.Random(draws.uniform("reference")) if is_fixed else random
            reference = self._entries[generator.choice(self._references[index])]
            with naming(reference.place):
                files = {AUDIO: reference.read_audio()}
                item["reference_audio"] = pipeline.utterance(files).samples
        item |= {kind: values[index] for kind, values in self._precomputed.items()}
        if "log_mel" in item:
            item["log_mel"] = item["log_mel"].T
        if "pitch" in item and self._pitch_scalings:
            item["pitch"] = self._pitch_scalings[entry.line.speaker].apply(item["pitch"])
        if "speaker_id" in self.sup_data_types:
            item["speaker_id"] = np.array(entry.line.speaker, np.int64)
        if "align_prior_matrix" in self.sup_data_types:
            lengths = frames, len(item["text"])
            item["align_prior_matrix"] = self._prior.derive("prior", lengths, "float32")
        return {kind: torch.tensor(values) for kind, values in item.items()}

    def general_collate_fn(self, batch: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        """Return a batch by type, with lengths under `<type>_lens`. An unwanted type is None."""
        fields = dict.fromkeys(_fields(("audio", "text", *TYPES)))
        for kind in ("audio", "text", *self.sup_data_types):
            arrays = [np.asarray(item[kind]) for item in batch]
            fields[kind] = torch.from_numpy(self._pad(kind, arrays))
            if kind in _WITH_LENGTHS:
                fields[f"{kind}_lens"] = torch.tensor([array.shape[-1] for array in arrays])
        return fields

    def join_data(self, data_dict: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple(data_dict[key] for key in _fields(("audio", "text", *self.sup_data_types)))

    def collate_fn(self, batch: Sequence[Mapping[str, Any]]) -> tuple[Any, ...]:
        """Return NeMo's tuple: audio and text with their lengths, then each type that is wanted."""
        return self.join_data(self.general_collate_fn(batch))

    _collate_fn = collate_fn

    def _pad(self, kind: str, arrays: list[Array]) -> Array:
        if kind == "speaker_id":
            return np.stack(arrays)
        value = self._pad_values.get(kind, 0)
        if kind in ("log_mel", "align_prior_matrix"):
            return pad_matrices(arrays, value=value)
        return pad(arrays, arrays[0].dtype, value=value)


class MixerTTSXDataset(TTSDataset):
    """`TTSDataset` for Mixer-TTS-X. `lm_model` is "albert", a SentencePiece file or a hub name."""


def replace_datasets() -> None:
    """Make NeMo's models use our two datasets. Call it before a model is built or restored.

    Models find their dataset by a `_target_`, and FastPitch takes only NeMo's own names, so ours
    are put under those. Like NeMo's, they then give the pitch of the installed librosa.
    """
    try:
        from nemo.collections.tts.data import dataset as nemos  # type: ignore[import-not-found]
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs NeMo's TTS collection, and {error.name} is not installed. Install "
            "nemo_toolkit[tts]."
        ) from error
    release = tuple(int(number) for number in version("librosa").split(".")[:2])
    TTSDataset._pitch_variant = "0.9" if release < (0, 11) else "0.11"
    nemos.TTSDataset, nemos.MixerTTSXDataset = TTSDataset, MixerTTSXDataset


def _fields(kinds: Sequence[str]) -> Iterator[str]:
    for kind in kinds:
        yield kind
        if kind in _WITH_LENGTHS:
            yield f"{kind}_lens"


def _references(entries: list[Entry], options: Options) -> list[tuple[int, ...]]:
    """Return for each item those whose audio may be its reference, if one is wanted."""
    if "reference_audio" not in options.sup_data_types:
        return []
    if options.reference_audio_type == "ground-truth":
        return [(index,) for index in range(len(entries))]
    by_speaker: dict[int | None, set[int]] = {}  # in a set's order, a seed gives NeMo's draws
    for index, entry in enumerate(entries):
        by_speaker.setdefault(entry.line.speaker, set()).add(index)
    choices = {speaker: tuple(indexes) for speaker, indexes in by_speaker.items()}
    return [choices[entry.line.speaker] for entry in entries]


def _durations(entries: list[Entry], path: str | None) -> list[Array]:
    if path is None:
        raise UsageError("sup_data_types has durations. Give durs_file.")
    with naming("durs_file"):
        saved = read_saved(read_bytes(path), path)
    found = []
    for entry in entries:
        stem = Path(entry.audio).stem
        durations = saved.get(stem) if isinstance(saved, dict) else None
        if not isinstance(durations, np.ndarray):
            raise DataError(f"{entry.place}: {path} has no tensor under {stem!r}.")
        found.append(durations)
    return found


def _pitch_scalings(entries: list[Entry], options: Options) -> dict[int | None, Scaling]:
    """Return what normalises each speaker's pitch, if that is wanted."""
    if not options.pitch_norm:
        return {}
    path = options.pitch_stats_path
    given = options.pitch_mean, options.pitch_std
    if (None in given) == (path is None):  # neither, or both
        raise UsageError("pitch_norm needs pitch_mean and pitch_std, or else pitch_stats_path.")
    saved = read_text(path) if path else ""
    scales = {}
    for speaker, entry in {entry.line.speaker: entry for entry in entries}.items():
        mean, std = _saved_figures(saved, entry, path) if path else given
        if not std or std < 0:
            raise UsageError(f"pitch_std is {std}, but must be above 0.")
        scales[speaker] = Scaling(mean, std, keep_zeros=True)
    return scales


def _saved_figures(saved: str, entry: Entry, path: str) -> tuple[float, float]:
    try:
        table = json.loads(saved)
        own = table.get(str(entry.line.speaker)) or table["default"]
        return float(own["pitch_mean"]), float(own["pitch_std"])
    except (ValueError, LookupError, TypeError, AttributeError):
        raise DataError(
            f"{entry.place}: {path} has no pitch_mean and pitch_std for the speaker "
            f'{entry.line.speaker}, nor under "default". Add them.'
        ) from None


def _normalised_texts(entries: Sequence[Entry], normaliser: Any, keywords: Any) -> list[str]:
    """Return each entry's normalised text, or else its text through the normaliser, if any."""
    call: Callable[[str], str] = str
    if isinstance(normaliser, Mapping):
        if not all(entry.line.is_normalised for entry in entries):
            check_table(normaliser, "text_normalizer", "Normalizer")
        call = _core.normalise
    elif normaliser is not None:
        call = partial(getattr(normaliser, "normalize", normaliser), **(keywords or {}))
    texts = []
    for entry in entries:
        with naming(entry.place):
            if entry.line.text is None:
                raise DataError('it has no "text". Add its transcript')
            texts.append(entry.line.text if entry.line.is_normalised else call(entry.line.text))
    return texts


class _Tokens:
    """Every entry's ids. With a `probability`, words are spelled anew at each access."""

    def __init__(
        self, entries: Sequence[Entry], texts: list[str], tokeniser: Any, pad_id: int | None
    ) -> None:
        self._texts = texts
        self._stored: list[Array] = []  # ids, or from our own tokeniser both spellings
        self._nemos_tokeniser = None  # if it has to be called at each access
        if isinstance(tokeniser, Mapping):
            self._tokenise(entries, tokeniser)
            return
        self.pad_id: Any = getattr(tokeniser, "pad", pad_id)
        self.probability = getattr(tokeniser, "phoneme_probability", None)
        self.pad_with_space = bool(getattr(tokeniser, "pad_with_space", False))
        if not callable(tokeniser) or self.pad_id is None:
            raise UsageError(
                "text_tokenizer must be a table with a _target_, NeMo's own tokeniser, or a "
                "function that is given with text_tokenizer_pad_id."
            )
        if self.probability is None:
            self._stored = [np.array(tokeniser(text), np.int64) for text in texts]
        else:
            self._nemos_tokeniser = tokeniser

    def _tokenise(self, entries: Sequence[Entry], table: Mapping[str, Any]) -> None:
        labels = "EnglishCharsTokenizer", "EnglishPhonemesTokenizer"
        label = check_table(table, "text_tokenizer", *labels)
        self.pad_with_space = spaces = bool(table.get("pad_with_space"))
        changes: dict[str, Any] = {"text.prepend_space": spaces, "text.append_space": spaces}
        g2p = table.get("g2p") if label == "EnglishPhonemesTokenizer" else {}
        if label == "EnglishCharsTokenizer":
            changes["text.symbols"] = "nemo_characters"
        elif isinstance(g2p, Mapping) and g2p.get("phoneme_dict"):
            check_table(g2p, "text_tokenizer", "EnglishG2p")
            changes["text.dictionary"] = g2p["phoneme_dict"]
            changes["text.heteronyms"] = g2p.get("heteronyms")
        else:
            raise UsageError("text_tokenizer needs g2p.phoneme_dict, the path of NeMo's CMUdict.")
        self.probability = (g2p or {}).get("phoneme_probability")
        if self.probability is not None and not 0 <= self.probability <= 1:
            raise UsageError(f"phoneme_probability is {self.probability}, but must be from 0 to 1.")
        tokeniser = _core.Tokeniser(_options.nemo_pipeline(changes))
        self.pad_id = tokeniser.symbols.index("<pad>")
        for entry, text in zip(entries, self._texts, strict=True):
            self._stored.append(tokeniser.spellings(text, entry.place))
        tokeniser.log_losses()

    def ids(self, index: int, draws: Draws, *, reseed: bool) -> Array:
        """Return an entry's ids. With `reseed`, NeMo's tokeniser follows `draws` too."""
        if self._nemos_tokeniser is not None:
            generator = getattr(getattr(self._nemos_tokeniser, "g2p", None), "_rng", None)
            if reseed and generator is not None:
                generator.seed(draws.tokeniser_seed())
            return np.array(self._nemos_tokeniser(self._texts[index]), np.int64)
        ids = self._stored[index]
        if ids.ndim == 2:
            ids = draws.ids(ids, 1 if self.probability is None else self.probability)
        return ids.astype(np.int64)


class LmTokenizer:
    """ALBERT's tokeniser, with the methods of Transformers' `AlbertTokenizer` that NeMo calls."""

    def __init__(self, lm_model: str) -> None:
        model = _ALBERT if lm_model == "albert" else lm_model
        source = model if is_hub_name(model, Path()) else str(Path(model).absolute())
        self._albert = AlbertTokeniser(source)

    def _convert_token_to_id(self, token: str) -> int:
        return self._albert.id_of(token)

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        ids = self._albert.encode(text, prepend_space=False, append_space=False)
        if add_special_tokens:
            return [self._albert.id_of("[CLS]"), *ids, self._albert.id_of("[SEP]")]
        return ids

    def encode_transcripts(
        self, texts: Sequence[str], text_tokenizer: Any, *, pad_with_space: bool
    ) -> list[Array]:
        """Return each text's ids, after whatever NeMo's own tokeniser first does to a text."""
        preprocess = getattr(text_tokenizer, "text_preprocessing_func", str)
        spaces = {"prepend_space": pad_with_space, "append_space": pad_with_space}
        return [np.array(self._albert.encode(preprocess(t), **spaces), np.int64) for t in texts]
