"""The table of layouts. To add one, write a `Layout` in a file here, and give it a line below."""

from voxmill._corpus.layouts.base import Layout
from voxmill._corpus.layouts.commonvoice import CommonVoice
from voxmill._corpus.layouts.folder import AudioFolder
from voxmill._corpus.layouts.kaldi import Kaldi
from voxmill._corpus.layouts.lhotse import Lhotse
from voxmill._corpus.layouts.librispeech import LibriSpeech
from voxmill._corpus.layouts.lists import DelimitedList
from voxmill._corpus.layouts.manifests import JsonManifest
from voxmill._corpus.layouts.parquet import Parquet
from voxmill._corpus.layouts.vctk import Vctk
from voxmill._corpus.layouts.webdataset import WebDataset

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
