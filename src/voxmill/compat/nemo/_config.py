"""Configurations in Hydra's style. A `_target_` is a label, and is never imported."""

import difflib
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from voxmill._base.errors import UsageError, require, suggest
from voxmill._storage.paths import PathLike
from voxmill._storage.text_files import read_text
from voxmill.compat.nemo._options import KNOWN, names_path, warn_unused
from voxmill.compat.nemo._text import keys_of

DEFAULT = "ds_for_fastpitch_align"
_BUILTIN = Path(__file__).parent / "conf"
# Keys that may be set without a "+", whether or not a configuration has them.
_SCRIPT_KEYS = ("per_speaker", "speaker_stats_path", "dataloader_params.num_workers")
_TABLES = {
    "dataset": KNOWN,
    "dataset.text_normalizer": keys_of("Normalizer"),
    "dataset.text_tokenizer": keys_of("EnglishPhonemesTokenizer"),
    "dataset.text_tokenizer.g2p": keys_of("EnglishG2p"),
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
    if names_path(key) and isinstance(value, int | float):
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
    warn_unused("voxmill", key, known)


def _dotted_keys(tree: dict[Any, Any], *, with_tables: bool) -> Iterator[str]:
    for key, value in tree.items():
        if with_tables or not isinstance(value, dict):
            yield str(key)
        if isinstance(value, dict):
            yield from (f"{key}.{inner}" for inner in _dotted_keys(value, with_tables=with_tables))
