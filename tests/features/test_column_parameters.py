"""Users' functions that take the index's columns."""

import shutil

import numpy as np
import pytest
import soundfile

import voxmill
from support import add_clip, voice, write_list

MODULE = """
import voxmill

@voxmill.feature(shape=(), batch_size=2)
def doubled(gain, mood):
    return [2 * (g or 0) + len(m) for g, m in zip(gain, mood)]
"""


def write_corpus(folder, gains=("1", "2.5", "", "10")):
    lines = ["audio|text|speaker|language|gain|Up Votes|mood"]
    for n, gain in enumerate(gains):
        text = add_clip(folder, f"c{n}", n)
        lines.append(
            f"wavs/c{n}.wav|{text}|{'zoe' if n < 2 else 'al'}|en|{gain}|{n}|{'sad' * (n + 1)}"
        )
    return write_list(folder, lines)


def having(**functions):
    declare = voxmill.feature(shape=())
    return voxmill.recipe("asr", {f"features.{n}": declare(f) for n, f in functions.items()})


def test_every_column_of_the_index_is_given_as_a_row_has_it(tmp_path):
    given = {}

    def own(id, text, speaker, speaker_id, split, language, gain, seconds, mel_length, snr):
        given[id] = dict(locals())
        return 0

    scores = [{"id": "c1", "snr": 31.5}]
    store = voxmill.prepare(write_corpus(tmp_path), tmp_path / "s", having(own=own), join=scores)
    plain = voxmill.prepare(write_corpus(tmp_path), tmp_path / "plain", "asr", join=scores)
    assert store.table.drop_columns(["own_length"]) == plain.table
    for row in store:
        del given[row["id"]]["given"]
        assert given[row["id"]] == {name: row[name] for name in given[row["id"]]}
    assert [given[f"c{n}"]["gain"] for n in range(4)] == [1, 2.5, None, 10]


def test_names_that_a_parameter_cannot_have_and_earlier_numbers(tmp_path):
    def as_text(gain: str | None):
        return len(gain or "")

    recipe = having(
        gain=lambda gain: 3 * (gain or 0),
        both=lambda gain, corpus_gain, up_votes: gain + (corpus_gain or 0) + up_votes,
    )
    store = voxmill.prepare(write_corpus(tmp_path), tmp_path / "s", recipe)
    assert [row["both"] for row in store] == [4, 11, 2, 43]
    store = voxmill.prepare(write_corpus(tmp_path), tmp_path / "s", having(own=as_text))
    assert [row["own"] for row in store] == [1, 3, 0, 2]


@pytest.mark.sweep
@pytest.mark.parametrize("options", [[], ["--isolate"]])
def test_a_changed_cell_computes_only_its_row(tmp_path, cli, options):
    (tmp_path / "own.py").write_text(MODULE)
    call = ["prepare", tmp_path / "c", tmp_path / "s", "--recipe=asr", "--json", *options]
    call.append(f"--set=features.doubled={tmp_path}/own.py:doubled")
    write_corpus(tmp_path / "c", ["1", "2", "", "10"])
    cli(*call)
    write_corpus(tmp_path / "c", ["1", "2.5", "", "10"])
    assert cli(*call).json["why"] == {"doubled": {"the gain or mood changed": 1}}
    assert [row["doubled"] for row in voxmill.open(tmp_path / "s")] == [5, 11, 9, 32]


def test_a_file_is_given_by_its_whole_path_and_known_by_its_contents(tmp_path, cli):
    def frames(audio_file, note_file):
        return soundfile.info(audio_file).frames + np.loadtxt(note_file)

    def prepare(folder):
        recipe = voxmill.recipe(having(frames=frames), {"features.mel": None})
        store = voxmill.prepare(folder / "list.csv", tmp_path / "s", recipe)
        return store, store[0]["frames"], {*store.path.glob("features/*/*")}

    add_clip(tmp_path / "c", "a", 0, 3000)
    write_list(tmp_path / "c", ["audio|text|note_file", "wavs/a.wav|one|a.note"], "list.csv")
    for note in (5, 7):
        (tmp_path / "c" / "a.note").write_text(str(note))
        _, value, shards = prepare(tmp_path / "c")
        assert value == 3000 + note
    store, _, after_moving = prepare(shutil.move(tmp_path / "c", tmp_path / "moved"))
    assert after_moving == shards
    voxmill.export(store, tmp_path / "same", "parquet")
    add_clip(tmp_path / "moved", "a", 1, 3000)
    with pytest.raises(voxmill.DataError, match="changed"):
        voxmill.export(store, tmp_path / "other", "parquet")


def test_mistakes_name_the_row_and_the_remedy(tmp_path):
    corpus = write_corpus(tmp_path, ["1", "loud", "", "10"])
    with pytest.raises(voxmill.UsageError, match=r"line 2.*'gian'.*mean 'gain'.*mood.*--join"):
        voxmill.prepare(corpus, tmp_path / "s", having(own=lambda samples, gian: 0))
    with pytest.raises(voxmill.UsageError, match="Did you mean 'samples'"):
        voxmill.prepare(corpus, tmp_path / "s", having(own=lambda sample: 0))
    assert not (tmp_path / "s").exists()
    store = voxmill.prepare(corpus, tmp_path / "s", having(own=lambda gain: gain + 1))
    assert [row["own"] for row in store] == [2, 11]
    stray, empty = (each["reason"] for each in store.rejected)
    assert "line 3: its gain is 'loud'" in stray
    assert "`gain: str`" in stray
    assert "line 4" in empty
    assert "None for an empty gain" in empty


def test_a_parameter_with_a_default_keeps_it(tmp_path, caplog):
    store = voxmill.prepare(
        write_corpus(tmp_path), tmp_path / "s", having(own=lambda id, gain=7: gain)
    )
    assert {row["own"] for row in store} == {7}
    assert "keeps its default for gain" in caplog.text


def test_extract_gives_the_features_whose_columns_it_is_given():
    recipe = having(
        level=lambda samples, gain: gain * len(samples),
        more=lambda level, speaker: level + len(speaker),
    )
    clip = voice(0, 3000)
    assert list(recipe.extract(clip, 16000)) == ["mel"]
    assert list(recipe.extract(clip, 16000, columns={"gain": 2})) == ["mel", "level"]
    found = recipe.extract(clip, 16000, columns={"gain": 2}, speaker="zoe")
    assert (found["level"], found["more"], np.shape(found["more"])) == (6000, 6003, ())
