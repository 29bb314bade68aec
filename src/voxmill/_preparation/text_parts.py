"""What the parts of plain text read, and what they leave for the join.

A part takes some of the very blocks that a whole run reads, and numbers each one's words apart. It
keeps the result under a hash of the block. So the join never uses work on other text or under other
settings, however many parts there were, and itself does any block that it does not find.
"""

import codecs
import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from voxmill._base.errors import DataError, StorageError
from voxmill._base.hashing import digest, fingerprint
from voxmill._corpus.plain_text import PlainText
from voxmill._storage import text_files
from voxmill._storage.folders import list_names
from voxmill._storage.paths import AnyPath
from voxmill._storage.reading import in_parallel
from voxmill._storage.text_files import LONGEST_LINE, read_blocks
from voxmill._store.arrow_files import SUFFIX, check, map_file, read_table, write_table
from voxmill._store.manifest import FEATURES
from voxmill._store.plain_text import from_arrow, to_arrow
from voxmill._text.base import TextSettings
from voxmill._text.encoder import Encoder
from voxmill.dsp._ragged import Ragged

_KEY = re.compile("[0-9a-f]{32}")  # twice as long as a feature's fingerprint
_SAMPLE = 2**12  # bytes of a block's first lines, whose rewritten form is in its key
_GOLDEN = (5**0.5 - 1) / 2  # whose multiples fall evenly between 0 and 1, however few they are


class NumberedBlock(NamedTuple):
    """A block of sentences, with numbers of its own for its words."""

    sentences: Ragged
    words: bytes  # a line for each, in the order in which they first appear
    tokens: Ragged | None  # of each word, if the model was known


def rewrites(settings: TextSettings) -> bool:
    """Say whether lines are changed before they are cut into words."""
    return bool(getattr(settings, "spells_out", False) or any(settings._wording()))


class KeptBlocks:
    """The blocks that parts have numbered in a store. Each is a table in a folder of its own.

    With no `encoder`, the model is still to be learnt, and the lines must be taken as written.
    """

    def __init__(self, store: AnyPath, settings: TextSettings, encoder: Encoder | None) -> None:
        self._folder, self._encoder = store / FEATURES, encoder
        self._model = fingerprint(settings.description()) if encoder else ""
        self._rules = self._model if rewrites(settings) else ""
        self.keys = set(filter(_KEY.fullmatch, list_names(self._folder)))

    def key(self, data: bytes) -> str:
        """Name a block. No hash sees all that a user's function depends on, so it is tried too."""
        sample = b""
        if self._rules and self._encoder:
            sample = self._encoder.clean_lines(data[: data.find(b"\n", _SAMPLE) + 1 or None])
        return digest(f"{digest(data)} {self._rules} ".encode() + sample)

    def read(self, key: str) -> NumberedBlock | None:
        """Return a block, unless it is missing or damaged. Another model's tokens are left out."""
        names = list_names(self._folder / key) if key in self.keys else []
        found = None
        for path in (self._folder / key / name for name in names if name.endswith(SUFFIX)):
            with suppress(DataError):
                check(path, mapped := map_file(path))
                table = read_table(path, mapped)
                sentences, tokens = (
                    from_arrow(pa.chunked_array([table[name].chunk(0).values]))
                    for name in ("sentences", "tokens")
                )
                found = NumberedBlock(sentences, table["words"][0].as_py(), None)
                if self._model and table["model"][0].as_py() == self._model:
                    return found._replace(tokens=tokens)
        return found

    def write(self, key: str, block: NumberedBlock) -> None:
        """Keep a block. It is not forced to the disk, since its loss costs only time."""
        lists = {"sentences": block.sentences, "tokens": block.tokens or Ragged.of([])}
        columns = {
            name: pa.LargeListArray.from_arrays([0, rows.rows], to_arrow(rows))
            for name, rows in lists.items()
        }
        columns |= {"words": pa.array([block.words], pa.large_binary()), "model": [self._model]}
        write_table(self._folder / key, pa.table(columns))

    def remove(self) -> None:
        """Remove them all, once a version is committed. `clean` takes any that cannot be."""

        def remove_one(key: str) -> None:
            with suppress(OSError, StorageError):
                for name in list_names(self._folder / key):
                    (self._folder / key / name).unlink()
                (self._folder / key).rmdir()

        list(in_parallel(remove_one, sorted(self.keys), self._folder))


def blocks_of_part(text: PlainText, part: tuple[int, int]) -> Iterator[tuple[AnyPath, bytes]]:
    """Yield the blocks that begin in one part's share of the files' bytes, each with its file."""
    sizes = list(in_parallel(_size_of, text.paths, text.paths[0]))
    start, end = (Fraction(sum(sizes) * number, part[1]) for number in (part[0] - 1, part[0]))
    for path, size in zip(text.paths, sizes, strict=True):
        if start < size and end > 0:
            own = max(start, Fraction(0)), min(end, Fraction(size))
            blocks = _blocks_between(path, text.encoding, size, *own)
            yield from ((path, block) for block in blocks)
        start, end = start - size, end - size


def _size_of(path: AnyPath) -> int:
    with path.open("rb") as file:
        return file.seek(0, 2)


def _blocks_between(
    path: AnyPath, encoding: str, size: int, start: Fraction, end: Fraction
) -> Iterator[bytes]:
    with path.open("rb") as file:
        head = file.read(4)
    if head.startswith(b"\x1f\x8b"):  # gzip, which has to be unpacked from its start
        blocks = enumerate(read_blocks(path, encoding))
        return (block for number, block in blocks if start <= number * _GOLDEN % 1 * size < end)
    first, last = (math.ceil(place / text_files._BLOCK) for place in (start, end))
    if first == last:
        return iter(())
    own = _blocks_from(path, first, head, encoding) if first else read_blocks(path, encoding)
    # The last chunk's part also has a last line that lacks its end, which is a block of its own.
    return own if last * text_files._BLOCK >= size else islice(own, last - first)


def _blocks_from(path: AnyPath, first: int, head: bytes, encoding: str) -> Iterator[bytes]:
    """Yield what `read_blocks` does from a chunk on, having read only the one chunk before it."""
    marked = json.detect_encoding(head)
    encoding = {"utf-8-sig": "utf-8", "utf-16": marked, "utf-32": marked}.get(marked, encoding)
    decoder = codecs.getincrementaldecoder(encoding)("replace")  # it may start within a character
    decoder.decode(head)  # whose mark gives the order of bytes
    rest: bytes | None = None  # until a line's start is known
    with path.open("rb") as file:
        file.seek((first - 1) * text_files._BLOCK)
        for chunk in iter(lambda: file.read(text_files._BLOCK), b""):
            if encoding != "utf-8":
                chunk, decoder.errors = decoder.decode(chunk).encode(), "strict"
            end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r", 0, -1)) + 1
            if end and rest is not None:
                yield b"".join([rest, memoryview(chunk)[:end]])
            if end or rest is not None:
                rest = chunk[end:] if end else b"".join([rest or b"", chunk])
            if rest and len(rest) > LONGEST_LINE:
                text_files.check_text(path, encoding)  # which names the line
    if rest:
        yield rest
