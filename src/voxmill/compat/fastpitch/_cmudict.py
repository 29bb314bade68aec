"""The one dictionary that FastPitch's programs load before they read any text.

A program may import our `cmudict` or FastPitch's, and its text may be read by our dataset or, at
inference, by FastPitch's own processor. So loading either object serves both.
"""

import sys
from contextlib import suppress
from typing import Any

from voxmill._base.errors import UsageError
from voxmill._storage.paths import PathLike
from voxmill._text.dictionary import Dictionary, read_heteronyms


class _CMUDict:
    """The shared dictionary, with the method by which FastPitch loads its own."""

    def __init__(self) -> None:
        self._loaded: Dictionary | None = None

    def initialize(self, file_or_path: PathLike, heteronyms_path: PathLike | None = None) -> None:
        """Load a CMUdict file and a list of heteronyms. Nothing is ever downloaded."""
        heteronyms = [] if heteronyms_path is None else read_heteronyms(heteronyms_path)
        self._loaded = Dictionary(file_or_path, heteronyms)
        if (theirs := _fastpitchs_own()) is not None:
            theirs.initialize(self._loaded.lines(), None)
            theirs.heteronyms = heteronyms


cmudict = _CMUDict()


class _FastPitchDictionary(Dictionary):
    """The words that FastPitch's own `cmudict` has loaded."""

    def __init__(self, theirs: Any) -> None:
        self._heteronyms, self._lookup = frozenset(theirs.heteronyms), theirs.lookup

    def _choices(self, word: str) -> list[str]:
        return self._lookup(word) or []


def _fastpitchs_own() -> Any:
    """Return FastPitch's `cmudict` if the running program has imported it, and otherwise None."""
    theirs = getattr(sys.modules.get("common.text"), "cmudict", None)
    return theirs if hasattr(theirs, "lookup") else None


def loaded_dictionary() -> Dictionary:
    """Return FastPitch's dictionary if that is loaded, or else ours."""
    if (theirs := _fastpitchs_own()) is not None:
        with suppress(ValueError):  # which is its answer until it is initialised
            if len(theirs):
                return _FastPitchDictionary(theirs)
    if cmudict._loaded is None:
        raise UsageError(
            "p_arpabet is 1, but no dictionary is loaded. Call cmudict.initialize(cmudict_path, "
            "heteronyms_path) first, or pass p_arpabet=0 to spell with letters."
        )
    return cmudict._loaded
