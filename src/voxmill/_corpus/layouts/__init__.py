"""The table of layouts. To add one, write a `Layout` in a file here, and give it a line below."""

from voxmill._corpus.layouts.archives import NemoTarred, WebDataset
from voxmill._corpus.layouts.base import Layout
from voxmill._corpus.layouts.fairseq import Fairseq
from voxmill._corpus.layouts.folder import AudioFolder
from voxmill._corpus.layouts.kaldi import Kaldi
from voxmill._corpus.layouts.known_corpora import Known
from voxmill._corpus.layouts.lhotse import Lhotse, Shar
from voxmill._corpus.layouts.lists import DelimitedList
from voxmill._corpus.layouts.manifests import JsonManifest
from voxmill._corpus.layouts.tables import Parquet, SavedDataset
from voxmill._corpus.layouts.timed import TimedTranscripts
from voxmill._corpus.layouts.trees import CommonVoice, LibriSpeech, Vctk

# By the name that `--layout` takes. The order matters only among layouts of one precedence: a
# file that the user names is in the first that fits it.
LAYOUTS: dict[str, Layout] = {
    "kaldi": Kaldi(),
    "librispeech": LibriSpeech(),
    "commonvoice": CommonVoice(),
    "vctk": Vctk(),
    "known": Known(),
    "fairseq": Fairseq(),
    "nemo-tarred": NemoTarred(),
    "shar": Shar(),
    "arrow": SavedDataset(),
    "webdataset": WebDataset(),
    "parquet": Parquet(),
    "lhotse": Lhotse(),
    "manifest": JsonManifest(),
    "timed": TimedTranscripts(),
    "list": DelimitedList(),
    "folder": AudioFolder(),
}
