"""One small reader for each layout. None decodes audio or writes into a corpus."""

from typing import Protocol

from voxmill._corpus.corpus import Part
from voxmill._corpus.layouts import (
    commonvoice,
    kaldi,
    lhotse,
    librispeech,
    lists,
    manifests,
    pairs,
    parquet,
    vctk,
    webdataset,
)
from voxmill._corpus.locate import Search
from voxmill._storage.paths import AnyPath


class Layout(Protocol):
    """A reader: a module with these three functions."""

    def find(self, folder: AnyPath, search: Search) -> list[AnyPath]:
        """Return what there is to read in this one folder: some of its files, or itself."""

    def fits(self, file: AnyPath) -> bool:
        """Say whether a file that the user named is in this layout."""

    def read(self, path: AnyPath, search: Search) -> Part:
        """Read a path that `find` returned, or a file."""


# A file is in the first layout that fits it.
LAYOUTS: dict[str, Layout] = {
    "kaldi": kaldi,
    "librispeech": librispeech,
    "commonvoice": commonvoice,
    "vctk": vctk,
    "webdataset": webdataset,
    "parquet": parquet,
    "lhotse": lhotse,
    "manifest": manifests,
    "list": lists,
    "folder": pairs,
}
ALIASES = dict.fromkeys(("ljspeech", "fastpitch", "vits", "csv", "tsv", "audiofolder"), "list")
ALIASES |= dict.fromkeys(("nemo", "deepspeech", "json"), "manifest")
ALIASES |= {"libritts": "librispeech", "pairs": "folder"}
