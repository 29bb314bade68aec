import shutil

import pytest

from support import DEMO


@pytest.fixture
def faulty(tmp_path):
    """The demo corpus, in which mill-05 and mill-07 are copies of mill-03."""
    corpus = shutil.copytree(DEMO, tmp_path / "corpus")
    for name in ("mill-05", "mill-07"):
        shutil.copyfile(corpus / "wavs/mill-03.wav", corpus / f"wavs/{name}.wav")
    return corpus


@pytest.fixture
def saved(tmp_path):
    return tmp_path / "decisions.csv"
