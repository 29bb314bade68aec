# ruff: noqa
# fmt: off
# mypy: implicit-reexport
from voxmill._corpus.unnamed_speakers import CorpusLocation as Home  # noqa: F401  # MOVED
from voxmill._corpus.unnamed_speakers import anonymise_folder as veiled  # noqa: F401  # MOVED
from voxmill._corpus.unnamed_speakers import restore_folder as unveiled  # noqa: F401  # MOVED
from voxmill._corpus.unnamed_speakers import folder_is_gone as has_gone  # noqa: F401  # MOVED
