"""Recipes as TOML: finding, reading, overriding and writing them."""

import base64
import io
import json
import os
import re
import tempfile
import tomllib
import zlib
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from voxmill._base.errors import DataError, UsageError, suggest
from voxmill._base.hashing import digest
from voxmill._base.settings import Table, fields_of
from voxmill._features import KINDS
from voxmill._recipes.augment import AugmentSettings
from voxmill._recipes.schema import front_end_named, text_fields
from voxmill._recipes.tree import Tree, flatten, means_none, table_holding
from voxmill._storage.downloads import is_hub_name, local_copy
from voxmill._storage.paths import AnyPath, PathLike, as_path, is_url
from voxmill._storage.text_files import read_text
from voxmill._text import FRONT_ENDS
from voxmill._text.base import LEARN
from voxmill._text.checkpoints import checkpoint_settings

PACKED, STATISTICS = "packed", "statistics"  # the tables that only a saved recipe has
_LARGEST = 2**30  # bytes in a file, unpacked
_BUILTIN = Path(__file__).parent / "builtin"
# These settings mean something else to each front end.
_NEVER_CARRIED_OVER = {"symbols", "vocabulary", "model", "cleaner", "notation", "missing"}
_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")


def builtin_names() -> list[str]:
    return sorted(path.stem for path in _BUILTIN.glob("*.toml"))


def extends_another(name: str) -> bool:
    return "extends" in tomllib.loads(read_text(_BUILTIN / f"{name}.toml"))


def read_recipe(
    source: PathLike, folder: AnyPath = Path(), _chain: tuple[AnyPath, ...] = ()
) -> Tree:
    """Read a built-in recipe, or a file with whatever it `extends`."""
    path: AnyPath
    if isinstance(source, str) and source in builtin_names():
        path = _BUILTIN / f"{source}.toml"
    else:
        path = as_path(source) if is_url(source) else folder / Path(source).expanduser()
    if not path.is_file():
        if path.suffix or len(Path(source).parts) > 1:
            raise UsageError(f"There is no recipe file {path}. Check the path.")
        name = str(source)
        raise UsageError(f"There is no recipe {name!r}. {suggest(name, builtin_names())}")
    if path.resolve() in _chain:
        raise UsageError(f"{path} extends itself. Start from a built-in recipe.")
    try:
        own = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None
    base = own.pop("extends", None)
    statistics = own.pop(STATISTICS, None)
    files = _unpack_files(own.pop(PACKED, {}), path)
    tree = {} if base is None else read_recipe(str(base), path.parent, (*_chain, path.resolve()))
    override(tree, {"name": path.stem, "description": "", **own}, path.parent)
    for key, file in files.items():
        _apply(tree, key, file, path.parent)
    tree.pop(STATISTICS, None)  # those of a recipe that this one changes
    return tree | ({STATISTICS: statistics} if statistics else {})


def override(tree: Tree, changes: Mapping[str, Any], folder: AnyPath) -> None:
    """Apply settings, under dotted keys or nested. Relative paths start at `folder`.

    Setting `features.<name>` to none removes the feature, and turns off those that follow its
    tokens. Changing its kind clears it. Changing the front end clears the settings that were for
    the old one.
    """
    flat = _with_checkpoint(tree, flatten(changes), folder)
    _choose_front_end(tree, flat, folder)
    if "text.function" in flat and means_none(flat["text.function"]):
        flat |= {"text.function_code": None, "text.function_inputs": ()}
    text = tree.get("text")
    if "text.language" in flat and isinstance(text, dict) and text.get("vocabulary"):
        known = [text["language"]] if text.get("language") else None
        text["languages"] = text.get("languages") or known  # which that vocabulary is for
    for key, value in flat.items():
        _apply(tree, key, value, folder)
    if isinstance(tree.get("features"), dict):
        _settle_learnt_durations(tree, flat)
    for key in flat:
        name = key.removeprefix("features.")
        if key != name and "." not in name and name not in tree["features"]:
            _turn_off_followers(tree["features"], name, flat)
            if not _of_kind(tree["features"], "tokens") and "corpus.ctc_subsampling" not in flat:
                with suppress(KeyError, TypeError):  # there are no labels left to fit
                    del tree["corpus"]["ctc_subsampling"]


def _settle_learnt_durations(tree: Tree, changes: Tree) -> None:
    """Give a recipe durations when it comes to learn them, and stop the learning when they go."""
    if flatten(tree).get("text.alignments") != LEARN:
        return
    features = tree["features"]
    own, named = _of_kind(features, "durations"), features.get("durations", {})
    is_taken = not isinstance(named, dict) or "kind" in named
    if not own and (is_taken or "features.durations" in changes):
        tree["text"]["alignments"] = None
    elif not own and "text.alignments" in changes:
        firsts = {
            "frames": _of_kind(features, "spectrogram"),
            "tokens": _of_kind(features, "tokens"),
        }
        defaults = {key: names[0] for key, names in firsts.items() if names}
        features["durations"] = {"kind": "durations"} | defaults | named
    elif "text.alignments" in changes and f"features.{own[0]}.enabled" not in changes:
        features[own[0]]["enabled"] = True


def _of_kind(features: Tree, kind: str) -> list[str]:
    return [
        n for n, each in features.items() if isinstance(each, dict) and each.get("kind") == kind
    ]


def _with_checkpoint(tree: Tree, changes: Tree, folder: AnyPath) -> Tree:
    """Put the settings in a checkpoint's file in place of its name. Other changes outrank them."""
    source = changes.pop("text.vocabulary_file", None)
    if means_none(source):
        return changes
    if not (
        isinstance(source, str) and is_hub_name(source, folder) and not source.endswith(".txt")
    ):
        source = (folder / Path(str(source)).expanduser()).absolute()
    changes = checkpoint_settings(str(source)) | changes
    kind = front_end_named((flatten(tree) | changes).get("text.front_end"))
    if kind is None or "missing" not in fields_of(kind):
        raise UsageError(
            "text.vocabulary_file needs text.front_end. Set it to characters or espeak."
        )
    return changes


def _turn_off_followers(features: Tree, gone: str, changes: Tree) -> None:
    """Turn off what has a step for each token of a feature, unless the changes ask for it."""
    if "tokens" in (changes[key] for key in changes if key.endswith(".kind")):
        return  # other tokens have taken its place
    for name, table in features.items():
        kind = KINDS.get(str(table.get("kind"))) if isinstance(table, dict) else None
        if kind is None or any(key.startswith(f"features.{name}.") for key in changes):
            continue
        field = fields_of(kind).get(kind.tokens_from)
        if field and table.get(field.name, field.default) == gone and table.get("enabled", True):
            table["enabled"] = False
            _turn_off_followers(features, name, changes)


def _apply(tree: Tree, key: str, value: Any, folder: AnyPath) -> None:
    table, name = table_holding(tree, key)
    if not key.startswith("speakers.") and _is_path(name, value, folder):
        value = str((folder / Path(value).expanduser()).absolute())
    if name == "kind" and table.get(name, value) != value:
        table.clear()
    if key == f"features.{name}" and means_none(value):
        if table.pop(name, None) is None:
            raise UsageError(f"There is no feature {name!r} to remove. {suggest(name, table)}")
    else:
        table[name] = value


def _choose_front_end(tree: Tree, changes: Tree, folder: AnyPath) -> None:
    """Change to the front end that the changes name or imply, and carry over what suits it."""
    text = tree.get("text", {})
    if not isinstance(text, dict):
        return
    old = front_end_named(text.get("front_end", FRONT_ENDS[0].front_end))
    given = {k.removeprefix("text."): changes[k] for k in changes if k.startswith("text.")}
    if "front_end" in given:
        new = front_end_named(given["front_end"])
    else:
        given = {key: value for key, value in given.items() if not means_none(value)}
        is_own = old and given.keys() <= fields_of(old).keys()
        if old and is_own and not old.takes_model and given.get("alignments", LEARN) == LEARN:
            return  # even if one of its own settings is called `model`
        kinds = (old, *reversed(FRONT_ENDS))
        new = next((kind for kind in kinds if kind and kind.is_implied_by(given, folder)), None)
    if new is None or new is old:
        return
    dropped = (text_fields().keys() - fields_of(new).keys()) | _NEVER_CARRIED_OVER
    if new.reads_textgrids or text.get("alignments") != LEARN:
        dropped.add("alignments")
    tree["text"] = {k: text[k] for k in text if k not in dropped} | {"front_end": new.front_end}
    if isinstance(features := tree.get("features"), dict):
        for feature in new.added_features:
            _turn_on(features, changes, dict(feature))
        for name in _of_kind(features, "durations"):
            features[name].pop("aligner", None)  # which knows the old tokens' sounds


def _turn_on(features: Tree, changes: Tree, default: Tree) -> None:
    """See that there is a feature of this kind, unless the changes bring their own."""
    kind = default["kind"]
    if kind not in (value for key, value in changes.items() if key.endswith(".kind")):
        names = _of_kind(features, kind)
        (features[names[0]] if names else features.setdefault(kind, default))["enabled"] = True


def _is_path(setting: str, value: Any, folder: AnyPath) -> bool:
    """Say whether a value is a path on a disk, and not a URL or a model's name on the hub."""
    if means_none(value) or not isinstance(value, str | os.PathLike):
        return False
    if (setting, value) == ("alignments", LEARN):
        return False
    tables: list[type[Table]] = [*FRONT_ENDS, *KINDS.values(), AugmentSettings]
    if not any(setting in table.files + table.folders for table in tables):
        return False
    if setting in AugmentSettings.folders:
        return not is_url(value)
    return not (setting == "model" and isinstance(value, str) and is_hub_name(value, folder))


def to_toml(tree: Tree) -> str:
    """Write a tree as TOML. Settings that are not set appear as comments."""
    return "\n".join(_lines(tree, ())).strip() + "\n"


def _lines(table: Tree, path: tuple[str, ...]) -> list[str]:
    own = [
        _unset(key, table) if value is None else f"{_key(key)} = {toml_value(value)}"
        for key, value in table.items()
        if not isinstance(value, dict)
    ]
    lines = ["", f"[{'.'.join(path)}]", *own] if own and path else own
    for key, value in table.items():
        if isinstance(value, dict):
            lines += _lines(value, (*path, key))
    return lines


def _unset(key: str, table: Tree) -> str:
    """Write a setting that is None. Leaving it out gives its default, which may be another."""
    kind = KINDS.get(str(table.get("kind"))) or front_end_named(table.get("front_end"))
    fields = fields_of(kind) if kind else {}
    has_default = key in fields and fields[key].default is not None
    return f'{key} = "none"' if has_default else f"# {key} is not set"


def _key(key: str) -> str:
    return key if _BARE_KEY.fullmatch(key) else toml_value(key)


def toml_value(value: Any) -> str:
    """Write a value as JSON, which is TOML too but for the character DEL."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def as_local_file(data: bytes) -> Path:
    """Return a file with these contents, which is named by their checksum as a store's is."""
    try:
        copy = local_copy(digest(data), partial(io.BytesIO, data))
    except DataError:  # as in a container whose home is read-only
        copy = None
    if copy is None:
        copy = Path(tempfile.mkdtemp(prefix="voxmill-"), digest(data))
        copy.write_bytes(data)
    return copy


def _unpack_files(packed: Any, path: AnyPath) -> dict[str, str]:
    """Return the settings that name a saved recipe's files."""
    files = {}
    try:
        for key, text in packed.items():
            stream = zlib.decompressobj()
            data = stream.decompress(base64.b64decode(text), _LARGEST)
            if not stream.eof:
                raise ValueError("it is cut short")
            files[key] = str(as_local_file(data))
    except (AttributeError, TypeError, ValueError, zlib.error) as error:
        raise UsageError(f"[{PACKED}] in {path} is damaged ({error}). Save it again.") from None
    return files
