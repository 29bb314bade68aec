"""Files that a recipe names: by an absolute path, or as a model on the Hugging Face hub."""

import re
from functools import cache
from pathlib import Path

from voxmill._io.errors import UsageError
from voxmill._io.extras import require
from voxmill._io.text import read_bytes

# What a model's folder calls its tokeniser, the best first.
PIECE_FILES = ("spiece.model", "sentencepiece.bpe.model", "tokenizer.model")
TOKENISER_FILES = ("tokenizer.json", "vocab.json")
_ANY_FILES = (PIECE_FILES[0], *TOKENISER_FILES, *PIECE_FILES[1:])

_HUB_NAME = re.compile(
    r"(?:\w[\w.-]*/)?\w[\w.-]*(?<!\.model)(?<!\.gz)(?<!\.spm)(?<!\.json)", re.ASCII
)


def is_hub_name(value: str, folder: Path) -> bool:
    """Say whether a value reads as "owner/model", and is not a path that exists in `folder`."""
    return bool(_HUB_NAME.fullmatch(value)) and not (folder / value).exists()


def read_file_or_model(source: str, names: tuple[str, ...] = _ANY_FILES) -> bytes:
    """Read a file, or the tokeniser of a model that is in a folder or on the hub."""
    return read_bytes(model_file(source, names))


def model_file(source: str, names: tuple[str, ...]) -> Path:
    """Return the file that `source` is, or the first of `names` that its model has."""
    path = Path(source)
    if not path.is_absolute():
        return _download(source, names)
    if not path.is_dir():
        return path
    return next((path / name for name in names if (path / name).is_file()), path / names[0])


@cache
def _download(model: str, names: tuple[str, ...]) -> Path:
    extra = "tokenizers" if names == TOKENISER_FILES else "sentencepiece"
    hub, reasons = require("huggingface_hub", extra), []
    for name in names:
        try:
            return Path(hub.hf_hub_download(model, name))
        except Exception as error:  # each HTTP library that it has used raises its own types
            reasons.append((str(error).strip() or type(error).__name__).splitlines()[0])
    raise UsageError(
        f"{model!r} is not a file, and its {names[0]} cannot be fetched from the Hugging Face hub "
        f"({reasons[0]}). Check the name, or give the path of the file."
    )
