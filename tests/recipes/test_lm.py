"""The recipe lm, and stores of plain text."""

import bz2
import gzip
import io
import lzma
import pickle
import shutil

import numpy as np
import pytest
import sentencepiece

import voxmill
from support import WORDS, assert_close, make_corpus, reference, write_list
from voxmill._corpus.plain_text import is_plain_text
from voxmill._storage import text_files


@pytest.fixture(scope="module")
def lines():
    random = np.random.default_rng(0)
    return [" ".join(random.choice(WORDS, random.integers(1, 30))) for _ in range(500)]


@pytest.fixture(scope="module")
def store(lines, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lm")
    recipe = voxmill.recipe("lm", {"text.vocabulary_size": 30})
    return voxmill.prepare(write_list(folder, lines, "text.txt"), folder / "store", recipe)


def tokens_of(store):
    return [row["tokens"].tolist() for row in store]


def test_tokens_are_sentencepieces_word_by_word(store, lines):
    model = sentencepiece.SentencePieceProcessor(model_file=store.recipe["text.model"])
    assert store.recipe.symbols[:3] == ("<blk>", "<sos/eos>", "<unk>")
    assert tokens_of(store) == [
        [t for word in line.split() for t in model.encode(word)] for line in lines
    ]
    assert [store.recipe.decode(store.recipe.encode(line)) for line in lines] == lines
    assert tokens_of(store) == [store.recipe.encode(line) for line in lines]


@pytest.mark.skipif(sentencepiece.__version__ == "0.2.0", reason="its trainer gives other pieces")
def test_training_gives_icefalls_model(tmp_path):
    store = voxmill.prepare(reference("text.txt", "lm"), tmp_path / "s", "lm")
    pieces = [
        line.split()[0] for line in reference("tokens.txt", "lm").read_text("utf-8").splitlines()
    ]
    assert list(store.recipe.symbols) == pieces


def test_a_store_of_text_is_a_store_like_any_other(store, lines, cli):
    row = store["7"]
    assert (row["id"], row["text"], row["speaker"], row["tokens_length"]) == (
        "7",
        lines[7],
        "default",
        len(row["tokens"]),
    )
    assert (row["x"].tolist(), row["y"].tolist()) == ([1, *row["tokens"]], [*row["tokens"], 1])
    assert store.table["text"].to_pylist() == lines
    assert ("499" in store, "500" in store, "07" in store, "x" in store) == (
        True,
        False,
        False,
        False,
    )
    train, valid = store.split(valid=0.2)
    assert sorted([*train.ids, *valid.ids], key=int) == list(store.ids)
    assert 70 < len(valid) < 130
    assert tokens_of(pickle.loads(pickle.dumps(valid))) == [
        store[name]["tokens"].tolist() for name in valid.ids
    ]
    assert store.filter(text=lines[3]).ids == ["3"]
    assert repr(store) == "<Store store: 500 sentences, recipe lm>"
    assert cli("info", store.path, "--json").json["utterances"] == 500
    assert "tokenised by a SentencePiece model" in cli("info", store.path).out
    mixed = voxmill.Loader(voxmill.mix([train, valid], [1, 1]), 50)
    assert sum(int(batch["source"].sum()) for batch in mixed) == 250


@pytest.mark.parametrize(
    "sizes",
    [
        {"max_tokens": 600},
        {"max_tokens": 640, "pad_to_multiple": 8},
        {"batch_size": 32, "max_sent_len": 20},
    ],
)
def test_batches_cover_each_sentence_once_on_any_ranks_and_resume(store, sizes):
    """icefall's loader drops batches on several ranks, never regroups, and bounds no size."""
    loaders = [voxmill.Loader(store, **sizes, rank=rank, world_size=3) for rank in range(3)]
    epochs = [[batch for loader in loaders for batch in loader] for _ in range(2)]
    for batches in epochs:
        assert sorted(np.concatenate([batch["index"] for batch in batches])) == list(range(500))
    groups = [{frozenset(batch["id"]) for batch in batches} for batches in epochs]
    assert len(groups[0] & groups[1]) < len(groups[0]) / 2
    for batch in epochs[0]:
        rows, width = batch["x"].shape
        assert rows * width <= sizes.get("max_tokens", np.inf)
        assert width % sizes.get("pad_to_multiple", 1) == 0
        if "max_sent_len" in sizes:
            assert rows <= min(32, 32 // ((width - 1) // 20 + 1) + 1)
        for key in ("x", "y"):
            own = [store[name][key] for name in batch["id"]]
            assert_close(batch[key], [np.pad(each, (0, width - len(each))) for each in own])
            assert batch[f"{key}_lengths"].tolist() == [len(each) for each in own]
    whole = voxmill.Loader(store, **sizes)
    batches = iter(whole)
    next(batches)
    resumed = voxmill.Loader(store, **sizes)
    resumed.load_state_dict(whole.state_dict())
    assert [batch["id"] for batch in resumed] == [batch["id"] for batch in batches]
    in_order = voxmill.Loader(store, **sizes, shuffle=False)
    assert [name for batch in in_order for name in batch["id"]] == list(store.ids)


def test_the_loaders_ties_keep_the_stores_order(store):
    """icefall sorts ties unstably."""
    order = np.concatenate([b["index"] for b in voxmill.Loader(store, 7, shortest_first=1)])[::-1]
    assert_close(order, np.argsort(-store.table["tokens_length"].to_numpy(), kind="stable"))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").replace(" ", "\t\u00a0").encode(),
        lambda text: gzip.compress(text.rstrip().encode("utf-16")),
    ],
)
def test_a_text_reads_alike_however_it_was_saved_and_cut(store, lines, tmp_path, monkeypatch, save):
    monkeypatch.setattr(text_files, "_BLOCK", 1001)
    (tmp_path / "text").write_bytes(save("\n".join(lines) + "\n"))
    other = voxmill.prepare(tmp_path / "text", tmp_path / "s", store.recipe)
    assert tokens_of(other) == tokens_of(store)
    assert voxmill.Loader(other, 9).state_dict() == voxmill.Loader(store, 9).state_dict()


def test_a_rerun_notices_a_changed_text_and_keeps_the_model(lines, tmp_path, cli):
    """icefall keeps an existing output even if the text has changed."""
    command = (
        "prepare",
        write_list(tmp_path, lines, "t.txt"),
        tmp_path / "s",
        "--recipe",
        "lm",
        "--json",
    )
    assert cli(*command).json["computed"] == {"tokens": 500}
    symbols = voxmill.open(tmp_path / "s").recipe.symbols
    assert cli(*command, "--set", "features.x.mark=5").json["computed"] == {"tokens": 0}
    assert voxmill.open(tmp_path / "s")[0]["x"][0] == 5
    write_list(tmp_path, ["mill zoo", "", *lines], "t.txt")
    result = cli(*command)
    assert result.json["computed"] == {"tokens": 502}
    assert "became <unk> in 1 distinct word, such as 'zoo'. The first is in" in result.err
    assert "1 of 502 lines gave no token, such as line 2" in result.err
    store = voxmill.open(shutil.move(tmp_path / "s", tmp_path / "moved"))
    assert (store.recipe.symbols, len(store.filter(min_tokens_length=1))) == (symbols, 501)
    (batch,) = voxmill.Loader(store[1:2], 1)
    assert (batch["x"].tolist(), batch["y"].tolist()) == ([[1]], [[1]])


@pytest.mark.parametrize("trained", [False, True])
@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "t.txt is empty"),
        (b" \n\r\n", "t.txt is empty"),
        (b"the mill\n" * 300 + b"caf\xe9\n", "t.txt, line 301: the byte 0xe9 is not UTF-8"),
        (b"the\0\nmill\n", "t.txt, line 1: a zero byte"),
        (gzip.compress(b"the mill\n" * 999)[:-9], "t.txt is a damaged gzip file"),
        (bz2.compress(b"the mill\n"), "t.txt is packed by bzip2"),
        (lzma.compress(b"the mill\n"), "t.txt is packed by xz"),
        (b"the mill " * 999, "t.txt.* MB, which is the limit"),
    ],
    ids=range(8),
)
def test_bad_text_is_named(store, tmp_path, monkeypatch, data, message, trained):
    monkeypatch.setattr(text_files, "_BLOCK", 1001)
    monkeypatch.setattr(text_files, "LONGEST_LINE", 5000)
    (tmp_path / "t.txt").write_bytes(data)
    with pytest.raises(voxmill.DataError, match=message):
        voxmill.prepare(tmp_path / "t.txt", tmp_path / "s", "lm" if trained else store.recipe)


def test_a_corpuss_transcripts_need_no_audio_and_export_as_text_does(store, tmp_path):
    texts = [line.split("|")[1] for line in make_corpus(tmp_path / "c", 9)]
    shutil.rmtree(tmp_path / "c/wavs")
    sources = {
        "corpus": tmp_path / "c",
        "list": tmp_path / "c/metadata.csv",
        "text": write_list(tmp_path, texts, "t.txt"),
    }
    for name, source in sources.items():
        own = voxmill.prepare(source, tmp_path / f"{name}.store", store.recipe)
        assert (own.ids[2], tokens_of(own)) == (
            "2" if name == "text" else "clip002",
            [*map(store.recipe.encode, texts)],
        )
        voxmill.export(own, tmp_path / name, "icefall")
    assert len({(tmp_path / name / "sorted_lm_data.pt").read_bytes() for name in sources}) == 1
    trained = voxmill.prepare(tmp_path / "c", tmp_path / "trained", "lm")
    assert trained.recipe.decode(trained[0]["tokens"]) == texts[0]
    piped = voxmill.prepare(sources["list"], tmp_path / "piped", store.recipe, layout="text")
    assert piped[0]["text"] == f"clip000|{texts[0]}"
    with pytest.raises(voxmill.UsageError, match="Use the recipe lm"):
        voxmill.prepare(sources["text"], tmp_path / "no", "fastpitch", layout="text")


@pytest.mark.parametrize("gap", [" ", ""])
def test_training_learns_from_long_lines(tmp_path, gap):
    line = gap.join(np.random.default_rng(0).choice(["水車", "小麦", "粉"], 2000)) + "é"
    store = voxmill.prepare(write_list(tmp_path, [line], "t.txt"), tmp_path / "s", "lm")
    assert store.recipe.decode(store[0]["tokens"]) == line


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("corpus.valid_share", 0.1),
        ("corpus.max_seconds", 3),
        ("audio.rate", 8000),
        ("features.tokens.from_column", "ids_file"),
    ],
)
def test_a_setting_with_no_effect_on_text_is_refused(lines, tmp_path, key, value):
    recipe = voxmill.recipe("lm", {key: value})
    with pytest.raises(voxmill.UsageError, match=f"{key} has no effect on plain text"):
        voxmill.prepare(write_list(tmp_path, lines, "t.txt"), tmp_path / "s", recipe)
    assert not (tmp_path / "s").exists()


def test_unknown_words_are_placed_and_fail_a_strict_run(
    store, lines, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(text_files, "_BLOCK", 1001)
    good = write_list(tmp_path, lines, "a.txt")
    files = [good, write_list(tmp_path, [*lines[:99], "", "Z mill", *lines, "Q Z"], "b.txt")]
    message = r"2 distinct words, such as 'Z', 'Q'. The first is in \S*b.txt, line 101\."

    def refused():
        with pytest.raises(voxmill.DataError, match=message + " A strict run"):
            voxmill.prepare(files, tmp_path / "s", store.recipe, strict=True)

    voxmill.prepare(good, tmp_path / "s", store.recipe, strict=True)
    refused()
    assert len(voxmill.open(tmp_path / "s")) == 500
    assert len(voxmill.prepare(files, tmp_path / "s", store.recipe)) == 1102
    assert "b.txt, line 101." in caplog.text
    refused()  # though the store is up to date


def test_a_model_with_other_first_pieces_is_noticed(store, lines, tmp_path, caplog):
    model, text = io.BytesIO(), write_list(tmp_path, lines, "t.txt")
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, vocab_size=30, pad_id=3, minloglevel=2
    )
    (tmp_path / "own.model").write_bytes(model.getvalue())
    own = voxmill.recipe("lm", {"text.model": tmp_path / "own.model"})
    voxmill.prepare(text, tmp_path / "s", own)
    assert "features.x.pad_value is 0, which is '<unk>'" in caplog.text
    assert "features.y.mark is 1, which is '<s>'" in caplog.text
    caplog.clear()
    fixed = {"features.y.mark": 2, "features.x.pad_value": 3, "features.y.pad_value": 3}
    for recipe in (voxmill.recipe(own, fixed), store.recipe):
        voxmill.prepare(text, tmp_path / "s", recipe)
    assert "which is" not in caplog.text


def test_a_mark_that_is_an_ordinary_piece_is_refused(lines, tmp_path):
    text, model = write_list(tmp_path, lines, "t.txt"), tmp_path / "own.model"
    options = {"vocab_size": 30, "bos_id": -1, "eos_id": -1, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(input=text, model_prefix=tmp_path / "own", **options)
    with pytest.raises(voxmill.UsageError, match=r"ordinary piece.*or to 30"):
        voxmill.prepare(text, tmp_path / "s", voxmill.recipe("lm", {"text.model": model}))
    fixed = {"text.model": model, "features.x.mark": 30, "features.y.mark": 30}
    row = voxmill.prepare(text, tmp_path / "s", voxmill.recipe("lm", fixed))[0]
    assert (row["x"].tolist(), row["y"][-1]) == ([30, *row["tokens"]], 30)


def test_an_exported_folder_imports_with_its_model(store, tmp_path):
    voxmill.export(store, tmp_path / "out", "icefall")
    again = voxmill.import_store(tmp_path / "out", tmp_path / "s")
    assert (tokens_of(again), again.recipe.symbols) == (tokens_of(store), store.recipe.symbols)
    (tmp_path / "out/lm_data.pt").unlink()
    with pytest.raises(voxmill.UsageError, match=r"Name the one to import: sorted_lm_data\.pt"):
        voxmill.import_store(tmp_path / "out", tmp_path / "s")


def test_an_archive_without_its_model_shares_ids_with_nothing(store, lines, tmp_path, cli):
    for name, part in (("a", store[:200]), ("b", store[200:])):
        voxmill.export(part, tmp_path / name, "icefall")
    a, b = (voxmill.import_store(tmp_path / n / "lm_data.pt", tmp_path / f"{n}.s") for n in "ab")
    for stores in ([a, b], [store, b], [a, store]):
        with pytest.raises(voxmill.UsageError, match=r"imported without.*text\.model"):
            voxmill.mix(stores)
    assert len(voxmill.mix([a[:50], a[50:]])) == cli("info", a.path, "--json").json["utterances"]
    command = "prepare", write_list(tmp_path, lines, "t.txt"), tmp_path / "s", "--recipe", a.path
    assert "Set text.model" in cli(*command, status=2).err
    cli(*command, "--set", f"text.model={store.recipe['text.model']}")
    assert len(voxmill.mix([store, voxmill.open(tmp_path / "s")])) == 1000


@pytest.mark.parametrize(
    ("name", "rows", "plain"),
    [
        ("t.txt", ["the mill", "a | b", '"Go": he said', "all day", "and night"], True),
        ("t.txt", ["a|the mill", "b|all day"], False),
        ("t.csv", ["id,text", "a,the mill"], False),
        ("t", ["[", "  {", '    "text": "the mill"', "  }", "]"], False),
        ("t", ['[{"text": "the mill"}]'], False),
    ],
)
def test_plain_text_is_told_from_lists(tmp_path, name, rows, plain):
    assert is_plain_text(write_list(tmp_path, rows, name)) == plain
