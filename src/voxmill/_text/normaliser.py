"""NeMo's text normaliser, which any front end may run first."""

import logging
import threading
from functools import cache
from importlib import metadata
from typing import Any

from voxmill._base.errors import DataError, missing_extra, require

_PACKAGE, _EXTRA = "nemo_text_processing", "nemo-normaliser"
_LOCK = threading.Lock()  # its parser keeps state


def normaliser_version() -> str:
    try:
        return f"nemo {metadata.version(_PACKAGE)}"
    except metadata.PackageNotFoundError:
        raise missing_extra(_PACKAGE, _EXTRA) from None


def normalise(text: str) -> str:
    """Write out numbers, dates and abbreviations, as NeMo's English configurations do."""
    with _LOCK:
        normaliser = _normaliser()
        try:
            return str(normaliser.normalize(text, punct_pre_process=True, punct_post_process=True))
        except Exception as error:  # its grammars raise several types of their own
            message = f"NeMo's normaliser fails on the text ({error}). Spell it out"
            raise DataError(message) from None


@cache
def _normaliser() -> Any:
    module = require(f"{_PACKAGE}.text_normalization.normalize", _EXTRA)
    logging.getLogger("voxmill").info("Building NeMo's grammars, which takes about a minute.")
    return module.Normalizer(input_case="cased", lang="en")
