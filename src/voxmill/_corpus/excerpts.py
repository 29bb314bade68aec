"""Cutting a list that is too large to parse at once into excerpts, each of which reads alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

import pyarrow as pa
import pyarrow.compute as pc

from voxmill._storage.paths import AnyPath
from voxmill._storage.text_files import RepeatLimit, decode_text, read_blocks

_CONTEXT = 200  # lines. A header, a quoted field or a recording's next segment is within so many


@dataclass(frozen=True)
class Excerpt:
    """A block of a list's lines, to be parsed with the list's first lines and with its neighbours.

    Each run of lines is given with the number of its first.
    """

    path: AnyPath
    own: range  # the numbers of the lines whose rows it gives
    size: int  # of those lines, in bytes
    runs: tuple[tuple[int, bytes], ...]

    def numbered_lines(self) -> tuple[list[int], list[str]]:
        numbers, lines = list[int](), list[str]()
        for first, data in self.runs:
            own = decode_text(data, self.path, line=first).removesuffix("\n").split("\n")
            known = max(0, numbers[-1] + 1 - first) if numbers else 0  # runs may overlap
            numbers += range(first + known, first + len(own))
            lines += own[known:]
        return numbers, lines

    def own_rows(self, table: pa.Table) -> pa.Table:
        lines = table["line"]
        is_own = pc.and_(pc.greater_equal(lines, self.own.start), pc.less(lines, self.own.stop))
        return table.filter(is_own)


def excerpts_of(path: AnyPath, encoding: str) -> Iterator[Excerpt]:
    """Yield a list's excerpts, which takes no parsing."""
    limit, line = RepeatLimit(path), 1
    start: list[tuple[int, bytes]] = []
    before: list[tuple[int, bytes]] = []
    for block, following in pairwise(chain(read_blocks(path, encoding), [b""])):
        lines = block.splitlines(keepends=True)
        limit.count(lines)
        end = line + len(lines)
        after = [(end, _first_lines(following))] if following else []
        yield Excerpt(path, range(line, end), len(block), (*start, *before, (line, block), *after))
        start = start or [(1, b"".join(lines[:_CONTEXT]))]
        before = [(end - len(lines[-_CONTEXT:]), b"".join(lines[-_CONTEXT:]))]
        line = end


def _first_lines(block: bytes) -> bytes:
    return b"".join(block.splitlines(keepends=True)[:_CONTEXT])
