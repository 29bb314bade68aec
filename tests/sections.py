"""Making a corpus of a few dozen rows go the way that one of many millions does."""

import pytest

from voxmill._base import out_of_core
from voxmill._corpus import excerpts
from voxmill._preparation import sources
from voxmill._preparation.large import pieces, sections
from voxmill._storage import text_files
from voxmill._store import shard_index, table_writer


def shrink_limits(patch, rows=7):
    patch.setattr(sections, "SECTION_ROWS", rows)
    patch.setattr(table_writer, "BLOCK_ROWS", 3)
    patch.setattr(shard_index, "MOST_INDEXED", rows)
    patch.setattr(out_of_core, "_IN_MEMORY", 16)
    patch.setattr(out_of_core, "_AT_ONCE", 9)
    patch.setattr(pieces, "LARGE_LIST", 500)
    patch.setattr(text_files, "_BLOCK", 400)
    patch.setattr(excerpts, "_CONTEXT", 3)
    patch.setattr(sources, "_SETTLED_NANOSECONDS", 0)


def in_sections(work, *arguments, rows=7, **options):
    with pytest.MonkeyPatch.context() as patch:
        shrink_limits(patch, rows)
        return work(*arguments, **options)
