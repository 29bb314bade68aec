"""Corpora: finding what is in a folder, and reading it as rows.

`reading.read_corpus` has `detect` choose one of the `layouts`, which reads each list as a part.
`columns` says what a list's columns are for, `locate` finds its audio, and `corpus` joins parts.

The names below are the way in. All but the first three serve the drop-ins in `compat`, which read
one project's lists by that project's rules.
"""

from voxmill._corpus.audio_names import audio_of_mel
from voxmill._corpus.delimited import most_common, split_fields
from voxmill._corpus.json_files import read_objects
from voxmill._corpus.layouts.manifests import read_manifest_rows
from voxmill._corpus.locate import find_root
from voxmill._corpus.reading import CorpusSource, read_corpus
from voxmill._corpus.rows import paths_or_rows
from voxmill._corpus.times import seconds_of

__all__ = ["CorpusSource", "paths_or_rows", "read_corpus"]
__all__ += ["audio_of_mel", "find_root", "most_common", "read_manifest_rows", "read_objects"]
__all__ += ["seconds_of", "split_fields"]
