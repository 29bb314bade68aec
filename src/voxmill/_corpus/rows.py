# ruff: noqa
# fmt: off
# mypy: implicit-reexport
from voxmill._corpus.corpus import COLUMNS  # noqa: F401  # MOVED
from voxmill._corpus.corpus import UNNAMED_SPEAKER  # noqa: F401  # MOVED
from voxmill._corpus.corpus import Corpus  # noqa: F401  # MOVED
from voxmill._corpus.corpus import Part  # noqa: F401  # MOVED
from voxmill._corpus.corpus import columns_of  # noqa: F401  # MOVED
from voxmill._base.strings import encodable  # noqa: F401  # MOVED
from voxmill._corpus.corpus import to_table  # noqa: F401  # MOVED
from voxmill._corpus.corpus import with_column  # noqa: F401  # MOVED
from voxmill._corpus.corpus import RESERVED_COLUMNS as OWN_NAMES  # noqa: F401  # MOVED
from voxmill._storage.reading import is_file_column as names_files  # noqa: F401  # MOVED
from voxmill._corpus.corpus import join_parts as collect  # noqa: F401  # MOVED
