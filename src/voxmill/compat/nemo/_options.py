"""The arguments of NeMo's dataset, checked, and the pipeline that they describe."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from voxmill._base.errors import UsageError, suggest
from voxmill._exchange.nemo import ARGUMENTS, SAVED_TYPES, WINDOWS
from voxmill.compat._core import Pipeline

TYPES = (*SAVED_TYPES, "align_prior_matrix", "speaker_id", "lm_tokens", "durations")
TYPES += ("reference_audio",)
_SETTINGS = ARGUMENTS | {"pitch_variant": "features.pitch.variant"}
_CHOICES = {
    "window": tuple(WINDOWS),
    "durs_type": ("aligner-based",),
    "reference_audio_type": ("same-speaker", "ground-truth"),
}
# Releases of librosa, and the pitch that they have. YAML reads 0.10 as 0.1.
_VARIANTS = {"0.9": "0.9", "0.10": "0.9", "0.1": "0.9", "0.11": "0.11"}
_NEMOS_NAMES = {key: name for name, key in _SETTINGS.items()} | {
    "features.pitch.frame_length": "win_length",
    "features.pitch.hop_length": "hop_length",
    "text.dictionary": "phoneme_dict",
    "text.heteronyms": "heteronyms",
}


class Options(msgspec.Struct, frozen=True, kw_only=True):
    """The dataset's arguments, but for those about text. None stands for NeMo's default."""

    manifest_filepath: str | list[str]
    sample_rate: int
    sup_data_types: list[str] = []
    sup_data_path: str | None = None
    max_duration: float | None = None
    min_duration: float | None = None
    ignore_file: str | None = None
    trim: bool = False
    trim_ref: float | None = None
    trim_top_db: float | None = None
    trim_frame_length: int | None = None
    trim_hop_length: int | None = None
    n_fft: int = 1024
    win_length: int | None = None
    hop_length: int | None = None
    window: str = "hann"
    n_mels: int = 80
    lowfreq: float = 0
    highfreq: float | None = None
    pad_multiple: int = 1
    log_mel_folder: str | None = None
    pitch_folder: str | None = None
    voiced_mask_folder: str | None = None
    p_voiced_folder: str | None = None
    energy_folder: str | None = None
    durs_file: str | None = None
    durs_type: str = "aligner-based"
    use_beta_binomial_interpolator: bool = False
    pitch_fmin: float | None = None
    pitch_fmax: float | None = None
    pitch_norm: bool = False
    pitch_mean: float | None = None
    pitch_std: float | None = None
    pitch_stats_path: str | None = None
    lm_model: str = "albert"
    reference_audio_type: str = "same-speaker"
    pitch_variant: str = "0.11"
    seed: int | None = None

    @property
    def manifests(self) -> list[Path]:
        paths = self.manifest_filepath
        return [Path(path).expanduser() for path in ([paths] if isinstance(paths, str) else paths)]

    def folders(self) -> dict[str, Path]:
        """Return the folder of each type that is wanted and is saved."""
        folders = {}
        for kind in (kind for kind in SAVED_TYPES if kind in self.sup_data_types):
            own = getattr(self, f"{kind}_folder")
            if own is None and self.sup_data_path is None:
                raise UsageError(f"{kind} is saved to a folder. Give sup_data_path.")
            folders[kind] = Path(own or Path(str(self.sup_data_path), kind)).expanduser()
        if len({folder.resolve() for folder in folders.values()}) < len(folders):
            raise UsageError("Two types of data would be saved to one folder. Give each its own.")
        return folders


_TEXT = ("text_tokenizer", "tokens", "text_tokenizer_pad_id", "text_normalizer")
_UNSUPPORTED = ("segment_max_duration", "pitch_augment")
KNOWN = (*Options.__struct_fields__, *_TEXT, "text_normalizer_call_kwargs", *_UNSUPPORTED)
KNOWN += ("cache_pitch_augment", "_target_")


def read_options(arguments: Mapping[str, Any]) -> Options:
    """Check the dataset's arguments, and warn of those that nothing reads."""
    for key in arguments:
        if key not in KNOWN:
            warn_unused("The dataset", key, KNOWN)
        elif key in _UNSUPPORTED and arguments[key]:
            raise UsageError(f"{key} is not supported. Leave it out.")
    given = {k: _plain(v, k) for k, v in arguments.items() if k in Options.__struct_fields__}
    if missing := [key for key, value in given.items() if value == "???"]:
        raise UsageError(f"{missing[0]} is ???, and must be given a value.")
    for key, choices in _CHOICES.items():
        if given.get(key) not in (None, *choices):
            raise UsageError(f"{key} is {given[key]!r}, but must be one of: {', '.join(choices)}.")
    if (release := given.get("pitch_variant")) is not None:
        given["pitch_variant"] = _variant(str(release))
    given = {key: value for key, value in given.items() if value is not None}
    try:
        options = msgspec.convert(given, Options, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"In the dataset's settings: {str(error).replace('$.', '')}.") from None
    for kind in options.sup_data_types:
        if kind not in TYPES:
            raise UsageError(f"sup_data_types cannot have {kind!r}. {suggest(kind, TYPES)}")
        if kind in ("voiced_mask", "p_voiced") and "pitch" not in options.sup_data_types:
            raise UsageError(f"{kind} comes with the pitch. Add pitch to sup_data_types.")
    by_speaker = options.reference_audio_type == "same-speaker"
    types = options.sup_data_types
    if by_speaker and "reference_audio" in types and "speaker_id" not in types:
        raise UsageError("reference_audio is drawn by speaker. Add speaker_id to sup_data_types.")
    return options


def warn_unused(owner: str, key: str, known: Sequence[str]) -> None:
    advice = suggest(key, known).removeprefix(f"Choose from: {', '.join(known)}.")
    logging.getLogger("voxmill").warning(f"{owner} has no use for {key!r}. {advice}")


def names_path(key: str) -> bool:
    return key.endswith(("path", "_folder", "_file", "phoneme_dict", "heteronyms"))


def _plain(value: Any, key: str) -> Any:
    """Turn paths, OmegaConf's lists and NumPy's scalars into plain Python values."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_plain(each, key) for each in value]
    if type(value) is int and names_path(key):
        return str(value)
    return value.item() if hasattr(value, "item") else value


def _variant(release: str) -> str:
    if variant := _VARIANTS.get(".".join(release.split(".")[:2])):
        return variant
    raise UsageError(
        f"pitch_variant is {release}, but must be a release of librosa: 0.9, 0.10 or 0.11."
    )


def in_nemos_words(message: str, feature: str | None = None) -> str:
    """Give the settings in a message NeMo's names. Those of `feature` may lack their table's."""

    def rename(match: re.Match[str]) -> str:
        key = match[0] if match[0] in _NEMOS_NAMES else f"features.{feature}.{match[0]}"
        return _NEMOS_NAMES.get(key, match[0])

    return re.sub(r"(?<![\w./])(?<!FFT )\w+(?:\.\w+)*", rename, message)


def nemo_pipeline(changes: Mapping[str, Any]) -> Pipeline:
    """Return NeMo's pipeline with changes, or say in NeMo's words what is wrong with them."""
    try:
        return Pipeline("nemo-fastpitch", changes)
    except UsageError as error:
        message = str(error).partition(", ")[2]
        feature = message.split(".")[1] if message.startswith("features.") else None
        raise UsageError(f"In the dataset's settings, {in_nemos_words(message, feature)}") from None


def audio_pipeline(options: Options) -> Pipeline:
    """Return the pipeline of the audio and of the types that are saved."""
    changes = {key: getattr(options, name) for name, key in _SETTINGS.items()}
    changes = {key: value for key, value in changes.items() if value is not None}
    changes |= {
        "features.mel.hop": options.hop_length or options.n_fft // 4,
        "features.mel.window": WINDOWS[options.window],
        "features.mel.fmax": options.highfreq,
        "features.pitch.frame_length": options.win_length or options.n_fft,
        "features.tokens": None,
        "features.prior": None,
    }
    if "log_mel" not in options.sup_data_types:  # then its limits need not fit the rate
        changes |= {"features.mel.fmin": 0, "features.mel.fmax": None}
    for kind, name in SAVED_TYPES.items():
        changes[f"features.{name}.enabled"] = kind in options.sup_data_types
    return nemo_pipeline(changes)
