import pytest

from voxmill._corpus import read_corpus


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    return folder


def read(tmp_path, files, *columns, **options):
    """Return some columns of each clip, by its path."""
    rows = read_corpus(put(tmp_path / "corpus", files), **options).table.to_pylist()
    return {row["audio_file"]: tuple(row[name] for name in columns) for row in rows}


@pytest.mark.parametrize("layout", [None, "folder"])
@pytest.mark.parametrize(
    "phones",
    [
        "0 2000000 sil\n2000000 5000000 a\n",
        "0 2000000 sil\n",
        "0 2000000 sil -310.5\n2000000 5000000 a -77.1 ah\n",
        "0.0000 0.3000 silB\n0.3000 0.3700 m\n",
        "0.00\t0.30\tsil\n0.30\t0.37\tm\n",
        "#\n0.175000 125 pau\n0.290000 125 ao\n",
        "xx^xx-sil+m=i/A:xx+xx\nxx^sil-m+i=z/A:-2+1\n",
    ],
)
def test_a_lab_of_phones_is_never_the_text(tmp_path, phones, layout):
    files = {"a.wav": "", "a.lab": phones, "a.txt": "Hi.", "b.wav": "", "b.lab": phones}
    files |= {"c.wav": "", "c.lab": phones, "txt/c.txt": "Far."}
    found = read(tmp_path, files, "id", "text", layout=layout)
    assert found == {"a.wav": ("a", "Hi."), "b.wav": ("b", None), "c.wav": ("c", "Far.")}


@pytest.mark.parametrize("text", ["1 2 3", "1 2 3\n4 5 6", "3 2 1 go", "1984 2001 and 2010"])
def test_spoken_numbers_are_text(tmp_path, text):
    found = read(tmp_path, {"a.wav": "", "a.lab": text, "b.wav": "", "b.txt": text}, "text")
    assert set(found.values()) == {(text.replace("\n", " "),)}


def test_a_lab_comes_before_a_txt(tmp_path):
    files = {"a.wav": "", "a.lab": "ONE", "a.txt": "1."}
    assert read(tmp_path, files, "text") == {"a.wav": ("ONE",)}


@pytest.mark.parametrize(
    ("clip", "text"),
    [
        ("{}/wav/{}.wav", "{}/transcript/{}.txt"),
        ("{}/wav_16k/{}.wav", "{}/{}.txt"),
        ("audio/{}/{}.wav", "prompts/{}/{}.txt"),
        ("{}/{}.wav", "{}/said/{}.txt"),
    ],
)
def test_a_clip_has_its_own_speakers_transcript_or_none(tmp_path, clip, text):
    clips = [("ann", "x"), ("bob", "x"), ("ann", "y"), ("ann", "z")]
    texts = [("ann", "x"), ("bob", "x"), ("bob", "y")]
    if text.count("/") == 2:
        texts.append(("cy", "z"))  # who has no audio at all
    files = {clip.format(*each): "" for each in clips}
    files |= {text.format(*each): " ".join(each) for each in texts}
    found = read(tmp_path, files, "text", "speaker")
    expected = [("ann x", "ann"), ("bob x", "bob"), (None, "default"), (None, "default")]
    assert [found[clip.format(*each)] for each in clips] == expected


def test_speakers_may_share_one_folder_of_prompts(tmp_path):
    files = {"ann/x.wav": "", "bob/x.wav": "", "said/x.txt": "Hi.", "bob/txt/x.txt": "Hi, um."}
    found = read(tmp_path, files, "text", "speaker")
    assert found == {"ann/x.wav": ("Hi.", "ann"), "bob/x.wav": ("Hi, um.", "bob")}


def test_of_two_texts_that_are_equally_near_neither_is_taken(tmp_path, caplog):
    files = {"wav/x.wav": "", "old/x.txt": "Hi.", "new/x.txt": "High."}
    assert read(tmp_path, files, "text") == {"wav/x.wav": (None,)}
    assert "new/x.txt and old/x.txt" in caplog.text


@pytest.mark.parametrize(
    "expected",
    [
        {"ann": ("ann", None), "val_quill": ("val_quill", None), "dev": ("dev", None)},
        {"train": ("default", "train"), "dev/wavs": ("default", "valid")},
        {"train/ann/wav": ("ann", "train"), "test/bob": ("bob", "test")},
        {"ann/train": ("ann", "train"), "ann/test": ("ann", "test")},
    ],
)
def test_a_folder_is_a_split_or_a_speaker(tmp_path, expected):
    files = {f"{folder}/x.{ending}": "Hi." for folder in expected for ending in ("wav", "lab")}
    found = read(tmp_path, files, "speaker", "split")
    assert found == {f"{folder}/x.wav": both for folder, both in expected.items()}


def test_a_folder_says_what_was_understood(tmp_path):
    corpus = read_corpus(put(tmp_path / "corpus", {"ann/x.wav": "", "ann/x.lab": "Hi."}))
    [(_, understood)] = corpus.understood
    assert (corpus.layout, set(understood)) == ("pairs", {"audio", "text", "speaker"})
    assert ".lab" in understood["text"]
