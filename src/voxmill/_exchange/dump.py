"""TensorFlowTTS's dump folder: where its files lie, and which belong together."""

import fnmatch
import json
import logging
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from voxmill._base.errors import DataError, plural, printable
from voxmill._features.supplied import read_array
from voxmill._storage.files import walk_files
from voxmill._storage.text_files import read_bytes, read_text

SPLITS = ("train", "valid", "test")
# The mel of an imported dump that had only norm-feats comes from this column.
NORMALISED_COLUMN = "normalised_mel_file"
STATISTICS = {"mel": "stats.npy", "pitch": "stats_f0.npy", "energy": "stats_energy.npy"}


class Kind(NamedTuple):
    folder: str
    ending: str

    @property
    def query(self) -> str:
        return f"*{self.ending}.npy"

    def path(self, split: Path, stem: str) -> Path:
        return split / self.folder / f"{stem}{self.ending}.npy"


# By the name of the feature that each holds.
KINDS = {
    "tokens": Kind("ids", "-ids"),
    "mel": Kind("raw-feats", "-raw-feats"),
    "pitch": Kind("raw-f0", "-raw-f0"),
    "energy": Kind("raw-energies", "-raw-energy"),
    "audio": Kind("wavs", "-wave"),
    "durations": Kind("durations", "-durations"),
    "masks": Kind("alignments", "-alignment"),
}
NORMALISED = Kind("norm-feats", "-norm-feats")
_ENDINGS = "|".join(kind.ending for kind in (*KINDS.values(), NORMALISED))
_USUAL_NAME = re.compile(rf"(.+)(?:{_ENDINGS})\.\w+", re.DOTALL)


class Mapper(NamedTuple):
    """A dump's `*_mapper.json`."""

    symbols: tuple[str, ...] = ()
    speakers: Mapping[str, int] = {}
    utterances: Mapping[str, str] = {}  # each one's speaker, which only an export records

    def speaker_of(self, utterance: str) -> str | None:
        """With several speakers, an id starts with one's name and an underscore, as in LibriTTS."""
        if utterance in self.utterances:
            return self.utterances[utterance]
        if len(self.speakers) == 1:
            return next(iter(self.speakers))
        starts = (utterance[: match.start()] for match in re.finditer("[_-]", utterance))
        return max((name for name in starts if name in self.speakers), key=len, default=None)


class Dump:
    """The files below a folder, which is a whole dump or a part of one."""

    def __init__(self, root: Path) -> None:
        self.root, self._files = root, sorted(walk_files(root), key=str)

    def find(self, query: str) -> dict[str, Path]:
        """Return the files whose names match, by utterance, in the order of their paths."""
        matches, found = re.compile(fnmatch.translate(query)).match, dict[str, Path]()
        for path in (path for path in self._files if matches(path.name)):
            if (first := found.setdefault(_utterance_of(path.name, query), path)) != path:
                raise DataError(f"Both {first} and {path} match {query!r}, for one id. Remove one.")
        return found

    def beside(self, pattern: str) -> Path | None:
        """Return a file that lies at the top of the dump."""
        root = self.root.absolute()
        folders = [root, root.parent] if root.name in SPLITS else [root]
        return next((path for folder in folders for path in sorted(folder.glob(pattern))), None)

    def mapper(self) -> Mapper:
        path = self.beside("[!.]*_mapper.json")
        if path is None:
            return Mapper()
        try:
            tables = json.loads(read_text(path))
            symbols = tables["id_to_symbol"]
            speakers = {name: int(number) for name, number in tables["speakers_map"].items()}
            own = {key: str(name) for key, name in tables.get("utterance_speakers", {}).items()}
            return Mapper(tuple(str(symbols[str(n)]) for n in range(len(symbols))), speakers, own)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise DataError(
                f"{path} is not TensorFlowTTS's table of symbols and speakers ({error!r}). "
                "Restore it or remove it."
            ) from None

    def left_out(self, tokens: Mapping[str, Path]) -> set[str]:
        """Return the utterances that preprocessing took off its lists, but left on the disk.

        Those are the ones whose pitch or energy is 0 throughout.
        """
        listed, found = cache(_listed), set()
        for name, path in tokens.items():
            split = path.absolute().parent.parent
            if (ids := listed(split)) is not None and name not in ids:
                tracks = (KINDS[feature].path(split, name) for feature in ("pitch", "energy"))
                if any(t.is_file() and not read_array(read_bytes(t), str(t)).any() for t in tracks):
                    found.add(name)
        return found


def _listed(split: Path) -> set[str] | None:
    order = read_order(split)
    return None if order is None else set(order)


def read_order(split: Path) -> list[str] | None:
    """Return the ids in a split's list, if it has one that can be read."""
    path = split.with_name(f"{split.name}_utt_ids.npy") if split.name else split
    try:
        return [str(name) for name in np.load(path, allow_pickle=False).ravel()]
    except (FileNotFoundError, IsADirectoryError):
        return None
    except (OSError, ValueError, EOFError) as error:
        logging.getLogger("voxmill").warning(f"{path} is not used: it cannot be read ({error}).")
        return None


def _utterance_of(name: str, query: str) -> str:
    if usual := _USUAL_NAME.fullmatch(name):
        return usual[1]
    ending = re.compile(fnmatch.translate(query.partition("*")[2]))
    ends = (end for end in range(len(name), 0, -1) if ending.match(name, end))
    return name[: next(ends, len(name))].rstrip("-_.") if "*" in query else Path(name).stem


def require_pairs(root: Path, files: Mapping[str, Mapping[str, Path]]) -> None:
    """See that every utterance has a file for each query."""
    for query, found in files.items():
        if not found:
            raise DataError(
                f"No file below {root} matches {query!r}. Check the folder and the query."
            )
    gaps = [
        f"no {query!r} file for {plural(len(lacking), 'utterance')} ({_some(lacking)})"
        for query, found in files.items()
        if (lacking := sorted(set().union(*files.values()).difference(found)))
    ]
    if gaps:
        raise DataError(
            f"The files below {root} do not pair up by id: there is {', and '.join(gaps)}. "
            "Restore the missing files, or remove their partners."
        )


def _some(names: list[str]) -> str:
    return ", ".join([*map(printable, names[:10]), *["..."] * (len(names) > 10)])
