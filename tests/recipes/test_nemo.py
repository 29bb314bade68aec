"""The recipes nemo-fastpitch, mixer-tts and mixer-tts-x."""

import gzip
import json
import shutil
from collections import Counter

import numpy as np
import pytest
import soundfile
import torch

import voxmill
from support import (
    FOUR_CLIPS,
    add_clip,
    assert_close,
    json_lines,
    make_corpus,
    read_audio,
    reference,
    voice,
    write_list,
    write_manifest,
)
from voxmill._recipes.recipe import settings_of
from voxmill._text.nemo import AlbertTokeniser

EVERYTHING = {f"features.{n}.enabled": True for n in ("mel", "voiced_mask", "p_voiced", "energy")}
WORDS = ["MILL  M IH1 L", "WHEEL  W IY1 L", "CAT  K AE1 T", "BUS  B AH1 S", "AXE  AE1 K S"]
WORDS += ["THE  DH AH0", "THE(1)  DH IY0", "X  EH1 K S", "FLOUR  F L AW1 ER0"]
SPACES = {"prepend_space": True, "append_space": True}


def expected(name):
    return reference(name, "nemo")


@pytest.fixture(scope="module")
def lexicon():
    return {
        "text.dictionary": expected("cmudict-0.7b_nv22.10.gz"),
        "text.heteronyms": expected("heteronyms-052722.gz"),
    }


@pytest.fixture
def words(tmp_path):
    return {"text.dictionary": write_list(tmp_path, WORDS, "words")}


def test_every_text_case(lexicon):
    phonemes, characters = voxmill.recipe("nemo-fastpitch", lexicon), voxmill.recipe("mixer-tts-x")
    albert = AlbertTokeniser(str(expected("albert-base-v2.spiece.model.gz").absolute()))
    symbols, cases = (
        json.loads(expected("symbols.json").read_text()),
        json_lines(expected("text_cases.jsonl")),
    )
    for recipe, table in ((phonemes, symbols["phonemes"]), (characters, symbols["chars"])):
        assert (list(recipe.symbols), settings_of(recipe).features["tokens"].pad_value) == (
            table["tokens"],
            table["pad"],
        )
    assert len(cases) == 298
    for case in cases:
        assert phonemes.encode(case["text"]) == case["ids_phonemes"], case["text"]
        assert characters.encode(case["text"]) == case["ids_chars"], case["text"]
        assert albert.encode(case["text"], **SPACES) == case["ids_lm"], case["text"]


def test_rows_and_batches_are_the_references(ljspeech, lexicon, tmp_path):
    manifest, items, batches = (
        expected("files/manifest.json"),
        expected("items.npz"),
        expected("batch.npz"),
    )

    def prepare(name, changes):
        return voxmill.prepare(
            manifest, tmp_path / "s", voxmill.recipe(name, changes), root=ljspeech
        )

    store = prepare("nemo-fastpitch", lexicon | EVERYTHING)
    scaled = {"normalise": True, "mean": 212.35873413085938, "std": 68.52806091308594}
    other = prepare(
        "mixer-tts", lexicon | {"features.pitch": scaled, "features.prior.form": "interpolated"}
    )
    model = {"features.lm_tokens.model": expected("albert-base-v2.spiece.model.gz")}
    mixer_x = prepare("mixer-tts-x", model)
    assert store.ids == FOUR_CLIPS
    for at, name in enumerate(FOUR_CLIPS):
        for source, field, key, tolerance in [
            (store, "energy", "energy", 1e-3),
            (store, "pitch", "pitch", 1e-4),
            (store, "voiced_mask", "voiced_mask", 0),
            (store, "p_voiced", "p_voiced", 1e-6),
            (store, "prior", "prior_exact", 2e-3),
            (other, "prior", "prior_interp", 2e-3),
            (mixer_x, "prior", "prior_exact_chars", 2e-3),
        ]:
            assert_close(source[name][field], items[f"{name}/{key}"], tolerance)
        assert_close(store[name]["mel"].T, items[f"{name}/log_mel"], 5e-3)
        assert_close(
            next(iter(voxmill.Loader(other[at : at + 1], 1)))["pitch"][0],
            items[f"{name}/pitch_norm"],
            1e-6,
        )
    names = {"text": "tokens", "log_mel": "mel", "align_prior_matrix": "prior"}
    for case, source in (
        ("ds_for_fastpitch_align", store),
        ("all_types", store),
        ("ds_for_mixer_tts_x", mixer_x),
    ):
        (batch,) = voxmill.Loader(source, 4, shuffle=False)
        batch["mel"] = batch.get("mel", np.zeros((1, 1, 1))).transpose(0, 2, 1)
        for key in (key for key in batches if key.startswith(f"{case}/")):
            field = key.split("/")[1][3:]
            own = names.get(field.removesuffix("_lens"), field.removesuffix("_lens"))
            tolerance = {
                "mel": 5e-3,
                "prior": 2e-3,
                "energy": 1e-3,
                "pitch": 1e-4,
                "p_voiced": 1e-6,
            }
            assert_close(
                batch[f"{own}_lengths" if field.endswith("_lens") else own],
                batches[key],
                tolerance.get(own, 0),
            )
    shutil.move(tmp_path / "s", tmp_path / "moved")
    assert (
        voxmill.open(tmp_path / "moved")
        .recipe["features.lm_tokens.model"]
        .startswith(str(tmp_path / "moved"))
    )


def test_priors_of_awkward_sizes():
    for key, wanted in expected("priors.npz").items():
        form = {"features.prior.form": "exact" if key.startswith("exact") else "interpolated"}
        prior = settings_of(voxmill.recipe("nemo-fastpitch", form)).features["prior"]
        assert_close(prior.derive_one(wanted.shape, "float32"), wanted, 2e-4)


def test_the_exact_prior_sums_to_one_and_random_phones_make_it_interpolated(words):
    """NeMo turns its interpolated prior on silently, and its exact rows miss 1 by up to 3e-4."""

    def prior(changes, shape):
        recipe = voxmill.recipe("nemo-fastpitch", words | changes)
        return settings_of(recipe).features["prior"].derive_one(shape, "float32")

    drawn = {"text.phoneme_probability": 0.5}
    assert not prior(drawn, (75, 12))[-1].any()
    for changes in ({}, drawn | {"features.prior.form": "exact"}):
        for shape in ((75, 12), (60, 28), (403, 60)):
            sums = prior(changes, shape).sum(axis=1, dtype=np.float64)
            assert abs(sums - 1).max() < 1e-6


@pytest.mark.parametrize(
    ("text", "kept", "changes", "fixed"),
    [
        ("a\tb\nc", "abc", {"text.whitespace": "space"}, "a b c"),
        ("the", "the", {"text.pronunciation": "first"}, "|DH AH0|"),
        (
            "cat's mills bus's",
            "|K AE1 T Z| |M IH1 L Z| |B AH1 S Z|",
            {"text.plural": "by_sound"},
            "|K AE1 T S| |M IH1 L Z| |B AH1 S IH0 Z|",
        ),
    ],
)
def test_quirks_are_kept_and_their_fixes_are_choices(words, text, kept, changes, fixed):
    for settings, read in (({}, kept), (changes, fixed)):
        recipe = voxmill.recipe("nemo-fastpitch", words | settings)
        assert recipe.decode(recipe.encode(text)) == read
        assert recipe.encode(read) == recipe.encode(text) or text == "the"


@pytest.fixture
def drawn(tmp_path, words):
    """A store whose words are spelled at random, and a function that gives an epoch's spellings."""
    lines = [
        f"{line.split('|')[0]}|Mill, wheel-axe x the" for line in make_corpus(tmp_path / "c", 40)
    ]
    write_list(tmp_path / "c", lines)
    recipe = voxmill.recipe("nemo-fastpitch", words | {"text.phoneme_probability": 0.6})
    store = voxmill.prepare(tmp_path / "c", tmp_path / "s", recipe)

    def spellings(batches):
        return {
            name: store.recipe.decode(ids[:length])
            for b in batches
            for name, ids, length in zip(b["id"], b["tokens"], b["tokens_lengths"], strict=True)
        }

    return store, spellings


def test_each_word_and_each_part_has_a_draw_of_its_own(drawn):
    store, spellings = drawn
    assert store.recipe.decode(store[0]["tokens"]) == "|M IH1 L|, |W IY1 L|-|AE1 K S| |EH1 K S| the"
    assert store[0]["tokens"].tolist() == store.recipe.encode(store[0]["text"])
    loader = voxmill.Loader(store, 8, fields=["tokens"])
    texts = [text for _ in range(100) for text in spellings(loader).values()]
    shares = Counter((("mill" not in t), ("wheel" not in t), ("axe" not in t)) for t in texts)
    parts = {(True, True): 0.6**3, (False, False): 0.4 + 0.6 * 0.4**2}
    for (mill, *both), count in shares.items():
        chance = (0.6 if mill else 0.4) * parts.get(tuple(both), 0.6**2 * 0.4)
        assert abs(count / len(texts) - chance) < 4 * np.sqrt(chance / len(texts))
    assert len(shares) == 8
    assert "mill, wheel-axe x the" in texts


def test_draws_depend_only_on_the_seed_the_epoch_and_the_utterance(drawn):
    """NeMo's own draws cannot be seeded, and repeat across processes and epochs."""
    store, spellings = drawn
    loader = voxmill.Loader(store, 8, seed=3)
    first, second = spellings(loader), spellings(loader)
    assert first != second != spellings(voxmill.Loader(store, 8, seed=4)) != first
    ranks = [voxmill.Loader(store[::-1], 3, seed=3, rank=r, world_size=2, shapes=2) for r in (0, 1)]
    assert spellings(ranks[0]) | spellings(ranks[1]) == first
    loader.set_epoch(1)
    workers = torch.utils.data.DataLoader(**loader.as_torch_parts(), num_workers=2)
    assert spellings(workers) == second
    loader.set_epoch(1)
    batches = iter(loader)
    begun = spellings([next(batches)])
    resumed = voxmill.Loader(store, 8, seed=3)
    resumed.load_state_dict(loader.state_dict())
    assert begun | spellings(resumed) == second


def test_the_prior_follows_the_drawn_length_and_budgets_hold(drawn, tmp_path, cli):
    store, _ = drawn
    prior, lengths = settings_of(store.recipe).features["prior"], set()
    for batch, alone in zip(
        *(voxmill.Loader(store, max_tokens=100, fields=f) for f in (None, ["prior"])), strict=True
    ):
        assert batch["tokens"].size <= 100
        assert_close(alone["prior"], batch["prior"])
        for found, *shape in zip(
            batch["prior"], batch["pitch_lengths"], batch["tokens_lengths"], strict=True
        ):
            margins = [(0, full - own) for full, own in zip(found.shape, shape, strict=True)]
            assert_close(found, np.pad(prior.derive_one(shape, "float32"), margins))
            lengths.add(shape[1])
    assert len(lengths) > 3
    again = ("prepare", tmp_path / "c", store.path, "--recipe", store.path, "--json")
    assert not any(cli(*again, "--set", "text.phoneme_probability=0.2").json["computed"].values())


def test_a_manifest_with_limits_and_dropped_digits(tmp_path, cli):
    sizes = {"short": 2000, "a": 5000, "b": 6000, "long": 9000}
    entries = [{"audio_filepath": f"wavs/{name}.wav", "text": "Room 101 & 1"} for name in sizes]
    for seed, (name, samples) in enumerate(sizes.items()):
        add_clip(tmp_path / "c", name, seed, samples)
    entries[1] |= {"normalized_text": "Room one", "speaker": 7, "mood": "calm"}
    manifest = write_manifest(tmp_path / "c/train.json", entries)
    command = (
        "prepare",
        manifest,
        tmp_path / "s",
        "--recipe",
        "nemo-fastpitch",
        "--json",
    )
    assert "line 3: its text loses '1', '0'" in cli(*command, "--strict", status=1).err
    assert cli(*command).json["utterances"] == 3
    result = cli(*command, "--set", "corpus.max_seconds=0.3")
    assert [each["reason"] for each in result.json["rejected"]] == [
        "train.json, line 1: it lasts 0.091 s, under corpus.min_seconds (0.1).",
        "train.json, line 4: it lasts 0.408 s, over corpus.max_seconds (0.3).",
    ]
    assert "from 1 utterance (b): '1' x3, '0' x1, '&' x1." in result.err
    assert "text.normaliser=nemo" in result.err
    row = voxmill.open(tmp_path / "s")["a"]
    assert [row[k] for k in ("text", "raw_text", "speaker_id", "mood", "split")] == [
        "Room one",
        "Room 101 & 1",
        7,
        "calm",
        "train",
    ]


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ('{"audio_filepath": "wavs/clip000.wav", "text": "cut', "it is not JSON"),
        ('["wavs/clip000.wav"]', "not a JSON object"),
        ('{"text": "nothing"}', "names no audio file"),
        ('{"audio_filepath": "wavs/clip000.wav"}', "the text is empty"),
        ('{"audio_filepath": "wavs/clip000.wav", "text": ["a"]}', 'its text is ["a"]'),
        ('{"audio_filepath": "wavs/clip000.wav", "text": "\\ud800"}', "half a character"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=range(7),
)
def test_a_bad_line_is_rejected_by_its_number(corpus, tmp_path, line, problem):
    manifest = write_list(
        corpus, ['{"audio_filepath": "wavs/clip001.wav", "text": "fine"}', line], "m.json"
    )
    (rejected,) = voxmill.prepare(manifest, tmp_path / "s", "nemo-fastpitch").rejected
    assert rejected["line"] == 2
    assert problem in rejected["reason"]


def test_the_normaliser_is_an_error_where_it_is_not_installed(corpus, tmp_path, cli, monkeypatch):
    monkeypatch.setattr("voxmill._text.normaliser._PACKAGE", "no_normaliser")
    arguments = ("--recipe", "nemo-fastpitch", "--set", "text.normaliser=nemo")
    error = cli("prepare", corpus, tmp_path / "s", *arguments, status=2).err
    assert "not installed. Install the extra 'nemo-normaliser' with" in error


def test_pitch_follows_the_hop_and_the_mel_can_be_padded_with_silence(corpus, tmp_path):
    """NeMo's pitch ignores the hop, and it pads the log-mel with about 0, which is loud."""
    changes = EVERYTHING | {"features.mel.hop": 128, "audio.pad_to_multiple": 100}
    for value in (None, -13.4):
        padding = {} if value is None else {"features.mel.pad_value": value}
        store = voxmill.prepare(
            corpus, tmp_path / "s", voxmill.recipe("nemo-fastpitch", changes | padding)
        )
        (batch,) = voxmill.Loader(store, 12)
        assert batch["mel"][batch["mel_lengths"].argmin(), -1, 0] == np.float32(value or 2.0**-126)
    assert not (batch["audio_lengths"] % 100).any()
    for name in ("pitch", "energy", "mel", "voiced_mask", "p_voiced"):
        assert_close(batch[f"{name}_lengths"], 1 + batch["audio_lengths"] // 128)
    assert_close(batch["voiced_mask"], np.float32(batch["pitch"] > 0))


def test_an_export_is_nemos_folder(ljspeech, tmp_path, cli):
    recipe = voxmill.recipe("nemo-fastpitch", EVERYTHING)
    store = voxmill.prepare(expected("files/manifest.json"), tmp_path / "s", recipe, root=ljspeech)
    assert "pitch_mean=" in cli("export", store.path, tmp_path / "out", "--to", "nemo").out
    wanted = expected("files/sup_data")
    for path in wanted.rglob("*.pt"):
        found = torch.load(tmp_path / "out" / path.relative_to(wanted), weights_only=True)
        assert_close(found, torch.load(path), 5e-3 if path.parent.name == "log_mel" else 1e-3)
    entries = json_lines(expected("files/manifest.json"))
    for entry in entries:
        entry["audio_filepath"] = str(ljspeech / entry["audio_filepath"])
    assert json_lines(tmp_path / "out/manifest.json") == entries


def test_an_export_cuts_segments_and_leaves_plain_text_to_nemos_normaliser(tmp_path):
    (tmp_path / "data").mkdir()
    samples, spans = voice(0, 44100), {"a": (1.2, 1.8), "b": (0.2, 0.6)}
    soundfile.write(tmp_path / "long.wav", samples, 22050, "FLOAT")
    write_list(tmp_path / "data", [f"long {tmp_path}/long.wav"], "wav.scp")
    write_list(tmp_path / "data", [f"{n} long {a} {b}" for n, (a, b) in spans.items()], "segments")
    write_list(tmp_path / "data", [f"{name} Room 101" for name in spans], "text")
    store = voxmill.prepare(tmp_path / "data", tmp_path / "s", "nemo-fastpitch")
    voxmill.export(store, tmp_path / "out", "nemo")
    entries = json_lines(tmp_path / "out/manifest.json")
    for entry, (name, (start, end)) in zip(entries, spans.items(), strict=True):
        own = samples[round(start * 22050) : round(end * 22050)]
        assert_close(read_audio(entry["audio_filepath"])[0], own)
        assert_close(torch.load(tmp_path / f"out/pitch/{name}.pt"), store[name]["pitch"])
        assert (entry["text"], entry.get("normalized_text")) == ("Room 101", None)


@pytest.mark.parametrize(
    ("name", "changes", "arguments", "warning"),
    [
        ("nemo-fastpitch", EVERYTHING | {"features.pitch.variant": "0.9"}, "", None),
        (
            "nemo-fastpitch",
            {"audio.trim": True, "audio.trim_db": 50},
            "++model.train_ds.dataset.trim=true ++model.validation_ds.dataset.trim=true "
            "++model.train_ds.dataset.trim_top_db=50.0 "
            "++model.validation_ds.dataset.trim_top_db=50.0 ",
            None,
        ),
        (
            "nemo-fastpitch",
            {
                "features.mel": {"fft": 2048, "window": "rectangular"},
                "features.pitch.frame_length": 1024,
            },
            "n_fft=2048 n_window_size=2048 n_window_stride=256 window=none ",
            "because of features.pitch.frame_length.",
        ),
        (
            "fastpitch",
            {},
            "",
            "features.energy.of, features.mel.epsilon, features.mel.floor, features.mel.window.",
        ),
    ],
)
def test_an_export_says_what_nemo_must_be_told_and_what_it_cannot_be(
    corpus, tmp_path, cli, name, changes, arguments, warning
):
    store = voxmill.prepare(corpus, tmp_path / "s", voxmill.recipe(name, changes))
    result = cli("export", store.path, tmp_path / "out", "--to", "nemo")
    assert f"sup_data_path={tmp_path}/out {arguments}pitch_mean=" in result.out
    assert warning in result.err if warning else "Warning" not in result.err


def test_an_export_refuses_other_frames_and_prints_no_nan(tmp_path, cli):
    write_list(tmp_path / "c", [f"a|{add_clip(tmp_path / 'c', 'a', 0)}"])
    soundfile.write(tmp_path / "c/wavs/a.wav", np.zeros(5000), 22050)
    command = ("export", tmp_path / "s", tmp_path / "out", "--to", "nemo")
    recipe = voxmill.recipe("nemo-fastpitch", {"features.mel.framing": "same"})
    voxmill.prepare(tmp_path / "c", tmp_path / "s", recipe)
    assert "not on centred frames" in cli(*command, status=2).err
    voxmill.prepare(tmp_path / "c", tmp_path / "s", "nemo-fastpitch")
    result = cli(*command)
    assert "pitch_mean" not in result.out
    assert "No frame is voiced" in result.err


def test_a_model_may_be_a_file_a_folder_or_a_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "albert").mkdir()
    (tmp_path / "albert/spiece.model").write_bytes(
        gzip.decompress(expected("albert-base-v2.spiece.model.gz").read_bytes())
    )

    def model(value):
        return voxmill.recipe("mixer-tts-x", {"features.lm_tokens.model": value})[
            "features.lm_tokens.model"
        ]

    assert model("albert-base-v2") == "albert-base-v2"
    assert AlbertTokeniser(model("albert")).encode("1,000, hi", **SPACES) == [
        13,
        5925,
        15,
        4148,
        13,
    ]
    with pytest.raises(voxmill.UsageError, match=r"gone.model, but there is no such file"):
        model("gone.model")
    with pytest.raises(voxmill.DataError, match="is not a SentencePiece model"):
        AlbertTokeniser(model(write_list(tmp_path, ["text"], "bad.model")))


def test_the_language_models_ids_have_a_space_only_where_the_tokens_do(corpus, tmp_path):
    def ids(**spaces):
        changes = {f"text.{key}": value for key, value in spaces.items()}
        changes["features.lm_tokens.model"] = expected("albert-base-v2.spiece.model.gz")
        store = voxmill.prepare(corpus, tmp_path / "s", voxmill.recipe("mixer-tts-x", changes))
        return store[0]["lm_tokens"].tolist()

    both = ids()
    assert (both[0], both[-1]) == (13, 13)
    assert ids(prepend_space=False) == both[1:]
    assert ids(prepend_space=False, append_space=False) == both[1:-1]


def test_padding_follows_the_vocabulary_and_pitch_frames_the_window(tmp_path, corpus):
    letters = voxmill.recipe("nemo-fastpitch", {"text.symbols": "nemo_characters"})
    assert settings_of(letters).features["tokens"].pad_value == letters.symbols.index("<pad>") == 43
    first = voxmill.prepare(corpus, tmp_path / "a", letters)[0]["pitch"].copy()
    changes = {"features.mel.window_length": 800}
    following = voxmill.prepare(corpus, tmp_path / "a", voxmill.recipe(letters, changes))
    changes["features.pitch.frame_length"] = 800
    told = voxmill.prepare(corpus, tmp_path / "b", voxmill.recipe(letters, changes))
    assert following[0]["pitch"].tolist() == told[0]["pitch"].tolist() != first.tolist()
