"""The one dictionary that FastPitch's programs load before they make a dataset."""

from voxmill._io.errors import UsageError
from voxmill._io.paths import PathLike
from voxmill._text.dictionary import Dictionary, read_heteronyms


class _CMUDict:
    def __init__(self) -> None:
        self._loaded: Dictionary | None = None

    def initialize(self, file_or_path: PathLike, heteronyms_path: PathLike | None = None) -> None:
        """Load a CMUdict file and a list of heteronyms. Nothing is ever downloaded."""
        heteronyms = () if heteronyms_path is None else read_heteronyms(heteronyms_path)
        self._loaded = Dictionary(file_or_path, heteronyms)


cmudict = _CMUDict()


def loaded_dictionary() -> Dictionary:
    if cmudict._loaded is None:
        raise UsageError(
            "p_arpabet is 1, but no dictionary is loaded. Call cmudict.initialize(cmudict_path, "
            "heteronyms_path) first, or pass p_arpabet=0 to spell with letters."
        )
    return cmudict._loaded
