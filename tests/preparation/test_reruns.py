"""What a training script relies on when it calls `prepare` at every start."""

import time

import pytest
import soundfile

import voxmill
from support import voice, write_list
from voxmill._text import language


def rows(seeds, **columns):
    return [
        {"audio": (voice(seed, 4000) * 0.7, 16000)} | {k: v[at] for k, v in columns.items()}
        for at, seed in enumerate(seeds)
    ]


def test_a_store_at_a_relative_path_keeps_its_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = write_list(tmp_path, [f"the mill {n} grinds {n * n} sacks" for n in range(200)], "t.txt")
    recipe = voxmill.recipe("lm", {"text.vocabulary_size": 40})
    first, second = (voxmill.prepare(text, "lm.store", recipe) for _ in range(2))
    assert first.recipe.symbols == second.recipe.symbols


def test_floats_in_memory_are_known_again_a_second_later(tmp_path):
    before = voxmill.prepare(rows([1, 2]), tmp_path / "s", "kaldi-fbank")
    time.sleep(1.1)  # libsndfile writes the time, in seconds, into a file of floats
    after = voxmill.prepare(rows([3, 1, 2]), tmp_path / "s", "kaldi-fbank")
    assert after.ids[1:] == list(before.ids)


def test_a_state_outlasts_new_rules_that_change_no_token(corpus, tmp_path, monkeypatch):
    before = voxmill.prepare(corpus, tmp_path / "s", voxmill.recipe("asr", {"text.language": "en"}))
    state = voxmill.Loader(before, 4).state_dict()
    monkeypatch.setattr(language, "_ENGLISH_VERSION", 99)
    for _ in range(2):
        after = voxmill.prepare(corpus, tmp_path / "s", before.recipe)
        voxmill.Loader(after, 4).load_state_dict(state)
    assert len(list((tmp_path / "s/features").iterdir())) == 3  # the tokens were made again
    reversed_ids = {"text.vocabulary": [*before.recipe.symbols[:2], *before.recipe.symbols[:1:-1]]}
    changed = voxmill.prepare(corpus, tmp_path / "s", voxmill.recipe(before.recipe, reversed_ids))
    with pytest.raises(voxmill.UsageError, match="the store has changed"):
        voxmill.Loader(changed, 4).load_state_dict(state)


def test_a_mix_keeps_its_ids_when_the_first_stores_recipe_gains_a_speaker(tmp_path):
    for names in ("ab", "abc"):
        first = rows(range(len(names)), id=names, speaker=names)
        a = voxmill.prepare(first, tmp_path / "a", "kaldi-fbank")
        b = voxmill.prepare(rows([8, 9], id="xy", speaker="xy"), tmp_path / "b", a.recipe)
        assert dict(voxmill.mix([a, b]).speakers) == {n: "abxyc".index(n) for n in f"{names}xy"}


def test_ids_follow_a_folder_that_is_renamed_and_then_filled_again(tmp_path):
    def fill(first_seed):
        (tmp_path / "c/new").mkdir(parents=True)
        for n in range(6):
            soundfile.write(tmp_path / f"c/new/{n}.wav", voice(first_seed + n, 4000), 16000)
        return voxmill.prepare(tmp_path / "c", tmp_path / "s", "kaldi-fbank")

    before = fill(0)
    (tmp_path / "c/new").rename(tmp_path / "c/january")
    after = fill(100)
    assert len(after) == 12
    assert [after[name]["audio_file"] for name in before.ids] == [
        f"january/{n}.wav" for n in range(6)
    ]


def test_held_out_rows_are_divided_only_if_their_split_is_named(tmp_path):
    given = rows(range(12), speaker="aaaaaabbbbbb", split=["train"] * 6 + ["test"] * 6)
    store = voxmill.prepare(given, tmp_path / "s", "kaldi-fbank")
    with pytest.raises(voxmill.UsageError, match=r"filter\(split='test'\)"):
        store.filter(speaker="b").split(valid=0.5)
    assert sum(map(len, store.filter(speaker="b").filter(split="test").split(valid=0.5))) == 6


def test_a_recipe_is_saved_over_one_that_measured_every_row_to_the_same_effect(corpus, tmp_path):
    recipe = voxmill.prepare(corpus, tmp_path / "s", "kaldi-fbank").recipe
    recipe.save(file := tmp_path / "recipe.toml")
    saved = file.read_text("utf-8")
    unmarked = saved.partition("\n")[2].replace('statistics = "train"', 'statistics = "all"')
    assert 'statistics = "all"' in unmarked
    file.write_text(unmarked, "utf-8")
    recipe.save(file)
    assert file.read_text("utf-8") == saved
