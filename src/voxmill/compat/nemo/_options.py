"""The arguments of NeMo's dataset: checking them, and reading them from a configuration.

Configurations are in Hydra's style. A `_target_` is a label, and is never imported.
"""

import difflib
import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from voxmill._base.errors import UsageError, require, suggest
from voxmill._exchange.nemo import ARGUMENTS, SAVED_TYPES, WINDOWS
from voxmill._storage.paths import PathLike
from voxmill._storage.text_files import read_text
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
_KNOWN = (*Options.__struct_fields__, *_TEXT, "text_normalizer_call_kwargs", *_UNSUPPORTED)
_KNOWN += ("cache_pitch_augment", "_target_")


def read_options(arguments: Mapping[str, Any]) -> Options:
    """Check the dataset's arguments, and warn of those that nothing reads."""
    for key in arguments:
        if key not in _KNOWN:
            _warn_unused("The dataset", key, _KNOWN)
        elif key in _UNSUPPORTED and arguments[key]:
            raise UsageError(f"{key} is not supported. Leave it out.")
    given = {k: _plain(v, k) for k, v in arguments.items() if k in Options.__struct_fields__}
    if missing := [key for key, value in given.items() if value == "???"]:
        raise UsageError(f"{missing[0]} is ???, and must be given a value.")
    for key, choices in _CHOICES.items():
        if given.get(key) not in (None, *choices):
            raise UsageError(f"{key} is {given[key]!r}, but must be one of: {', '.join(choices)}.")
    if (release := given.get("pitch_variant")) is not None:
        given["pitch_variant"] = _VARIANTS.get(".".join(str(release).split(".")[:2]))
        if given["pitch_variant"] is None:
            raise UsageError(
                f"pitch_variant is {release}, but must be a release of librosa: 0.9, 0.10 or 0.11."
            )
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


def _warn_unused(owner: str, key: str, known: Sequence[str]) -> None:
    advice = suggest(key, known).removeprefix(f"Choose from: {', '.join(known)}.")
    logging.getLogger("voxmill").warning(f"{owner} has no use for {key!r}. {advice}")


def _names_path(key: str) -> bool:
    return key.endswith(("path", "_folder", "_file", "phoneme_dict", "heteronyms"))


def _plain(value: Any, key: str) -> Any:
    """Turn paths, OmegaConf's lists and NumPy's scalars into plain Python values."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [_plain(each, key) for each in value]
    if type(value) is int and _names_path(key):
        return str(value)
    return value.item() if hasattr(value, "item") else value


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


# The values that are reproduced, and NeMo's defaults where those are others.
_COMMON = {"punct": True, "apostrophe": True, "add_blank_at": None, "non_default_punct_list": None}
_REPRODUCED: dict[str, dict[str, Any]] = {
    "EnglishCharsTokenizer": _COMMON,
    "EnglishPhonemesTokenizer": _COMMON | {"stresses": True, "chars": True, "silence": None},
    "EnglishG2p": {"ignore_ambiguous_words": True, "apply_to_oov_word": None},
    "Normalizer": {"lang": "en", "input_case": "cased", "whitelist": None},
}
_DEFAULTS = {"stresses": False, "chars": False}
_USED = {
    "EnglishCharsTokenizer": ("pad_with_space", "g2p", "stresses", "chars"),  # from `defaults`
    "EnglishPhonemesTokenizer": ("pad_with_space", "g2p"),
    "EnglishG2p": ("phoneme_dict", "heteronyms", "phoneme_probability"),
}


def _keys_of(label: str) -> tuple[str, ...]:
    """Return the keys that are read in the table of one of NeMo's classes."""
    return ("_target_", *_REPRODUCED[label], *_USED.get(label, ()))


def check_table(table: Mapping[str, Any], argument: str, *labels: str) -> str:
    """Return the class that a table names, if voxmill reproduces it with these values."""
    label = str(table.get("_target_")).rpartition(".")[2]
    advice = f"For any other, pass NeMo's own object as {argument}."
    if label not in labels:
        raise UsageError(
            f"{argument} is a {label}, and voxmill has {' and '.join(labels)}. {advice}"
        )
    for key, value in _REPRODUCED[label].items():
        if table.get(key, _DEFAULTS.get(key, value)) != value:
            raise UsageError(f"voxmill has {label} only with {key}={value}. {advice}")
    for key in (key for key in table if key not in _keys_of(label) and table[key] is not None):
        _warn_unused(f"voxmill's {label}", key, _keys_of(label))
    return label


DEFAULT = "ds_for_fastpitch_align"
_BUILTIN = Path(__file__).parent / "conf"
# Keys that may be set without a "+", whether or not a configuration has them.
_SCRIPT_KEYS = ("per_speaker", "speaker_stats_path", "dataloader_params.num_workers")
_TABLES = {
    "dataset": _KNOWN,
    "dataset.text_normalizer": _keys_of("Normalizer"),
    "dataset.text_tokenizer": _keys_of("EnglishPhonemesTokenizer"),
    "dataset.text_tokenizer.g2p": _keys_of("EnglishG2p"),
}
_ALWAYS = (*_SCRIPT_KEYS, *(f"{table}.{key}" for table, keys in _TABLES.items() for key in keys))
_OVERRIDE = re.compile(r"(\+\+|\+|~|)([\w.-]+)(?:=(.*))?", re.DOTALL)


def load_config(folder: PathLike | None, name: str, overrides: Sequence[str]) -> dict[str, Any]:
    """Read a configuration, apply overrides, and resolve what the dataset and the script read."""
    omegaconf = require("omegaconf", "nemo")
    yaml = require("yaml", "nemo")
    api = omegaconf.OmegaConf
    if folder is not None and not Path(folder).is_dir():
        raise UsageError(
            f"--config-path is {folder}, but there is no such folder. It starts at the working "
            "folder; leave it out for the built-in configurations."
        )
    place = name
    try:
        config = _compose(api, _BUILTIN if folder is None else Path(folder), name, ())
        for override in overrides:
            place = f"the override {override!r}"
            _apply(api, config, override, overrides)
        place = name
        return {
            key: api.to_container(value, resolve=True) if api.is_config(value) else value
            for key in ("dataset", *_SCRIPT_KEYS)
            if (value := api.select(config, key, throw_on_missing=True)) is not None
        }
    except (omegaconf.errors.OmegaConfBaseException, yaml.YAMLError, RecursionError) as error:
        raise UsageError(f"In {place}: {_problem(error)}") from None


def _problem(error: Exception) -> str:
    """Describe an error of YAML or OmegaConf, without the "<unicode string>" that YAML names."""
    if mark := getattr(error, "problem_mark", None):
        where = f"line {mark.line + 1}, column {mark.column + 1}"
        return f"the YAML cannot be read at {where} ({getattr(error, 'problem', '')}). Fix it."
    return " ".join(str(error).replace('in "<unicode string>", ', "at ").split())


def _compose(api: Any, folder: Path, name: str, chain: tuple[Path, ...]) -> Any:
    """Read a file, merged with those of its folder that its `defaults` list."""
    stem = name.removesuffix(".yaml").removesuffix(".yml")
    files = {path.stem: path for path in sorted(folder.glob("[!.]*.y*ml"))}
    path = folder / name if (folder / name).is_file() else files.get(stem, folder / f"{stem}.yaml")
    if not path.is_file():
        where = "built-in configuration" if folder == _BUILTIN else f"configuration in {folder}"
        advice = suggest(stem, files) if files else "That folder has no .yaml file."
        raise UsageError(f"There is no {where} named {name!r}. {advice}")
    try:
        own = api.create(read_text(path))
    except require("yaml", "nemo").YAMLError as error:
        raise UsageError(f"In {path}: {_problem(error)}") from None
    if not api.is_dict(own) or path in chain:
        raise UsageError(f"{path} must be a table of settings, and not among its own defaults.")
    parts = [part for part in own.pop("defaults", None) or () if "hydra" not in str(part)]
    if not all(isinstance(part, str) for part in parts):
        raise UsageError(f"The defaults of {path} may name only files beside it, and _self_.")
    if "_self_" not in parts:
        parts.append("_self_")
    chain = (*chain, path)
    tables = (own if part == "_self_" else _compose(api, folder, part, chain) for part in parts)
    return api.merge(*tables)


def _apply(api: Any, config: Any, override: str, overrides: Sequence[str]) -> None:
    """Apply one override to `config`. The others show whether an added key is referred to."""
    match = _OVERRIDE.fullmatch(override)
    if match is None or (match[3] is None and match[1] != "~"):
        raise UsageError(
            f"Cannot read {override!r}. Write an override as in sup_data_path=sup_data."
        )
    sign, key, text = match.groups()
    if key.startswith("hydra."):  # where Hydra would log
        return
    value = None if sign == "~" else api.to_container(api.from_dotlist([f"value={text}"]))["value"]
    if _names_path(key) and isinstance(value, int | float):
        value = text  # YAML would make 2024.1 of 2024.10
    tree = api.to_container(config)
    known = list(dict.fromkeys([*_dotted_keys(tree, with_tables=True), *_ALWAYS]))
    for leaf in _dotted_keys({key: value}, with_tables=False):
        if leaf in known:
            continue
        if sign in ("", "~") and key not in known:
            raise UsageError(f"The configuration has no key {key!r}. {suggest(key, known)}")
        is_referred_to = "${" + leaf.split(".")[0] in f"{tree}{overrides}"
        if not is_referred_to or leaf.startswith("dataset."):
            _check_new(leaf, known)
    api.update(config, key, value, force_add=True)


def _check_new(key: str, known: list[str]) -> None:
    """Refuse an added key that is nearly a known one, and warn of any other that nothing reads."""
    if key.startswith("dataset.text_normalizer_call_kwargs."):
        return
    words = key.split(".")
    near = any(
        len(theirs) == len(words)
        and all(
            difflib.get_close_matches(a, [b], cutoff=0.85)
            for a, b in zip(words, theirs, strict=True)
        )
        for theirs in (other.split(".") for other in known)
    )
    if near or key.rpartition(".")[0] == "dataset":
        raise UsageError(f"The configuration has no key {key!r}. {suggest(key, known)}")
    _warn_unused("voxmill", key, known)


def _dotted_keys(tree: dict[Any, Any], *, with_tables: bool) -> Iterator[str]:
    for key, value in tree.items():
        if with_tables or not isinstance(value, dict):
            yield str(key)
        if isinstance(value, dict):
            yield from (f"{key}.{inner}" for inner in _dotted_keys(value, with_tables=with_tables))
