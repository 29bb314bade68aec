"""The table of layouts. To add one, write a `Layout` in a file here, and give it a line below."""

from voxmill._corpus.layouts.base import Layout
from voxmill._corpus.layouts.kaldi import Kaldi
from voxmill._corpus.layouts.lists import DelimitedList
from voxmill._corpus.layouts.manifests import JsonManifest, Lhotse
from voxmill._corpus.layouts.shards import Parquet, WebDataset
from voxmill._corpus.layouts.trees import AudioFolder, CommonVoice, LibriSpeech, Vctk

# By the name that `--layout` takes. The order matters only among layouts of one precedence: a
# file that the user names is in the first that fits it.
LAYOUTS: dict[str, Layout] = {
    "kaldi": Kaldi(),
    "librispeech": LibriSpeech(),
    "commonvoice": CommonVoice(),
    "vctk": Vctk(),
    "webdataset": WebDataset(),
    "parquet": Parquet(),
    "lhotse": Lhotse(),
    "manifest": JsonManifest(),
    "list": DelimitedList(),
    "folder": AudioFolder(),
}
