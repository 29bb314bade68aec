"""Reading a checkpoint's vocabulary, and the settings that its file has besides."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from voxmill._base.errors import UsageError
from voxmill._storage.downloads import model_file
from voxmill._storage.text_files import read_text

UNUSED = ""  # the symbol of an id that a table skips

_FILES = ("vocab.json", "vocab.txt", "tokens.txt", "config.json")  # in a folder, the best first
_TOKENISER_CONFIG = "tokenizer_config.json"
_MOST_IDS = 2**20
_NUMBERED = re.compile(r"(\S*| )[ \t]+([0-9]{1,9})[ \t]*")
_PIPERS_FRONT_ENDS = {"espeak": "espeak", "text": "characters"}
_FORMS = (
    "Give Piper's config, a JSON table from symbols to ids, a JSON list of symbols, or a text "
    "file with a symbol on each line."
)


def checkpoint_settings(source: str) -> dict[str, Any]:
    """Return settings under dotted keys, from a file, a model's folder or its name on the hub."""
    path = model_file(source, _FILES)
    if not path.is_file():
        lacking = f"it has none of {', '.join(_FILES)}" if path.parent == Path(source) else ""
        raise UsageError(
            f"text.vocabulary_file is {source}, but {lacking or 'there is no such file'}. {_FORMS}"
        )
    if path.suffix.lower() in (".py", ".onnx", ".ckpt", ".pt", ".pth", ".safetensors"):
        raise UsageError(f"{path} is code or a model, and not its vocabulary. {_FORMS}")
    found: dict[str, Any] = {"text.missing": "reject"}
    if path.suffix.lower() != ".json":
        return found | {"text.vocabulary": _from_lines(path)}
    table = _read_json(path)
    if isinstance(table, dict) and "phoneme_id_map" in table:
        found |= _pipers_settings(table, path)
    symbols = _from_json(table, path)
    if not any(len(symbol) == 1 for symbol in symbols):
        raise UsageError(f"{path} has no symbol of one character. {_FORMS}")
    if (config := _tokeniser_config(source, path)).get("tokenizer_class") == "VitsTokenizer":
        found |= _vits_tokenisers_settings(config, symbols)
    elif "|" in symbols and " " not in symbols:
        raise UsageError(
            f"{path} has '|' for the space, as a CTC model's vocabulary does. In place of "
            "text.vocabulary_file, set text.front_end=tokenizer and text.model to that model."
        )
    return found | {"text.vocabulary": symbols}


def _read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON ({error}). Copy it again.") from None


def _from_lines(path: Path) -> tuple[str, ...]:
    """Read a symbol from each line, whose place is its id unless a number follows the symbol."""
    lines = read_text(path).rstrip("\n").split("\n")
    numbered = [_NUMBERED.fullmatch(line) for line in lines if line.strip()]
    if numbered and all(numbered):
        return _in_order({m[1] or " ": int(m[2]) for m in numbered if m}, path)
    symbols = tuple(line.strip(" \t") or line[:1] for line in lines)
    for number, symbol in enumerate(symbols, 1):
        if len(symbol) > 1 and re.search("[ \t]", symbol):
            raise UsageError(f"{path}:{number}: {symbol[:40]!r} is not one symbol. {_FORMS}")
    if not any(len(symbol) == 1 for symbol in symbols):
        raise UsageError(f"{path} has no line that is one character. {_FORMS}")
    if symbols.count(" ") > 1:
        second = symbols.index(" ", symbols.index(" ") + 1) + 1
        raise UsageError(f"{path}:{second}: a second line has only spaces. Remove or empty it.")
    if not symbols[0]:
        raise UsageError(
            f"{path}:1: the line is empty. If the space was there, as in F5-TTS's file, put it "
            "back. If nothing was, remove the line."
        )
    return symbols


def _from_json(table: Any, path: Path) -> tuple[str, ...]:
    if isinstance(table, dict):  # a model's config has them under a key
        inner = (table.get(key) for key in ("phoneme_id_map", "symbols", "vocab"))
        table = next((each for each in inner if isinstance(each, dict | list)), table)
    if table and isinstance(table, dict):
        return _in_order(table, path)
    if table and isinstance(table, list) and all(isinstance(each, str) for each in table):
        return tuple(table)
    raise UsageError(f"{path} has no vocabulary. {_FORMS}")


def _in_order(ids: Mapping[str, Any], path: Path) -> tuple[str, ...]:
    """Put each symbol at the place of its id, which Piper writes as a list of one."""
    symbols: dict[int, str] = {}
    for symbol, given in ids.items():
        number = given[0] if isinstance(given, list) and len(given) == 1 else given
        if type(number) is not int or not 0 <= number < _MOST_IDS:
            raise UsageError(f"{path} gives {symbol!r} {given!r:.40}, which is no id. {_FORMS}")
        if symbols.setdefault(number, symbol) != symbol:
            raise UsageError(
                f"{path} gives both {symbols[number]!r} and {symbol!r} the id {number}. Remove one."
            )
    return tuple(symbols.get(number, UNUSED) for number in range(max(symbols) + 1))


def _pipers_settings(config: Mapping[str, Any], path: Path) -> dict[str, Any]:
    kind = str(config.get("phoneme_type") or "espeak").lower().removeprefix("phonemetype.")
    unknown = [key for key in ("phoneme_map", "vowel_clusters") if config.get(key)]
    if unknown or kind not in _PIPERS_FRONT_ENDS:
        what = unknown[0] if unknown else f"the phoneme_type {kind}"
        raise UsageError(
            f"{path} has {what}, which voxmill cannot follow. Make the ids with Piper, and supply "
            "them with features.tokens.from_column."
        )
    found = {"front_end": _PIPERS_FRONT_ENDS[kind], "notation": "piper", "spell_out": False}
    found |= {"blank": "_", "start_mark": "^", "end_mark": "$"}
    try:
        if kind == "espeak":
            found |= {"language": config["espeak"]["voice"], "mend_ipa": False}
        rate = config["audio"]["sample_rate"]
    except (KeyError, TypeError):
        raise UsageError(
            f"{path} lacks espeak.voice or audio.sample_rate. Give Piper's whole config."
        ) from None
    return {f"text.{key}": value for key, value in found.items()} | {"audio.rate": rate}


def _tokeniser_config(source: str, vocabulary: Path) -> dict[str, Any]:
    """Return the settings that Transformers keeps beside a `vocab.json`, if there are any."""
    if vocabulary.name != _FILES[0]:
        return {}
    folder = str(vocabulary.parent) if Path(source).is_absolute() else source
    path = model_file(folder, (_TOKENISER_CONFIG,))
    config = _read_json(path) if path.is_file() else {}
    return config if isinstance(config, dict) else {}


def _vits_tokenisers_settings(
    config: Mapping[str, Any], symbols: tuple[str, ...]
) -> dict[str, Any]:
    blank = symbols[0] if config.get("add_blank", True) else None
    found: dict[str, Any] = {"blank": blank, "start_mark": None, "end_mark": None}
    if config.get("phonemize", True):
        found |= {"front_end": "espeak", "notation": "vits", "language": "en-us", "mend_ipa": False}
    else:
        lower_case = config.get("normalize", True)
        found |= {"front_end": "characters", "notation": None, "lower_case": lower_case}
    return {f"text.{key}": value for key, value in (found | {"spell_out": False}).items()}
