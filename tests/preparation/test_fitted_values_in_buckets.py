"""A store's tokens outlive other recipes and `clean` on a real S3 server."""

import pytest

import voxmill
from support import make_corpus, write_list

pytestmark = pytest.mark.heavy


def test_ids_survive_a_detour_and_cleaning(tmp_path, bucket, monkeypatch):
    corpus, store = tmp_path / "corpus", f"{bucket}/s"
    first, *lines = make_corpus(corpus, 4)
    recipes = ["asr", voxmill.recipe("asr", {"text.front_end": "sentencepiece"})]

    def symbols():
        return [voxmill.prepare(corpus, store, each).recipe.symbols for each in recipes]

    characters, pieces = symbols()
    write_list(corpus, [f"{first} A", *lines])
    voxmill.prepare(corpus, store, "kaldi-fbank")
    assert voxmill.clean(store, keep_days=0).versions_kept == 0
    monkeypatch.setenv("VOXMILL_CACHE", str(tmp_path / "another machine"))
    assert symbols() == [(*characters, "A"), pieces]
