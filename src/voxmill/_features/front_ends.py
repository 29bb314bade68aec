"""Moved."""

from typing import Any


def symbols_of(text: Any) -> Any:  # MOVED
    return text.listed_symbols()


def build_front_end(text: Any, dictionary: Any = None) -> Any:  # MOVED
    return text.encoder(dictionary) if dictionary else text.encoder()
