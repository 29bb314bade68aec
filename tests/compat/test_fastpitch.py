import inspect
import pickle
import shutil

import numpy as np
import pytest
import soundfile
import torch

import voxmill
from support import FOUR_CLIPS, add_clip, files_of, python, reference, voice, write_list
from voxmill.compat.fastpitch import TTSCollate, TTSDataset, cmudict, get_dataloader_fn

STFT = {"max_wav_value": 32768.0, "sampling_rate": 22050, "filter_length": 1024, "hop_length": 256}
STFT |= {"win_length": 1024, "mel_fmin": 0.0, "mel_fmax": 8000.0}
COMPUTED = {"load_mel_from_disk": False, "load_pitch_from_disk": False, "p_arpabet": 0.0}
FIELDS = {
    "text_padded": 0,
    "input_lengths": 0,
    "mel_padded": 2e-3,
    "output_lengths": 0,
    "len_x": 0,
    "pitch_padded": 1e-6,
    "energy_padded": 1e-3,
    "speaker": None,
    "attn_prior_padded": 1e-7,
}


def dataset(root, listing, **options):
    listing = root / listing if isinstance(listing, str) else listing
    return TTSDataset(root, listing, ["english_cleaners_v2"], 80, **STFT | COMPUTED | options)


def assert_close(found, expected, error):
    found = np.asarray(found)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(found, expected, rtol=0, atol=error)


@pytest.fixture(scope="module")
def fastpitch(tmp_path_factory, ljspeech, lexicon):
    """A dataset folder with FastPitch's own lists and prepared files."""
    root = tmp_path_factory.mktemp("fastpitch")
    for path in reference("files").iterdir():
        (root / path.name).symlink_to(path)
    (root / "wavs").symlink_to(ljspeech / "wavs")
    cmudict.initialize(*lexicon.values())
    return root


@pytest.fixture
def own(tmp_path):
    lines = [f"wavs/{name}.wav|{add_clip(tmp_path, name, n)}" for n, name in enumerate("abc")]
    write_list(tmp_path, lines, "list.txt")
    return tmp_path


@pytest.mark.parametrize("p", [0, 1])
def test_items_match(fastpitch, p):
    items, options = reference("items.npz"), {"p_arpabet": float(p), "pitch_variant": "0.11"}
    usual = dataset(fastpitch, "audio_text.txt", **options)
    spaces = {"prepend_space_to_text": True, "append_space_to_text": True}
    other = dataset(
        fastpitch, "audio_text.txt", use_betabinomial_interpolator=False, pitch_mean=None, **options
    )
    for index, name in enumerate(FOUR_CLIPS):
        text, mel, length, pitch, energy, speaker, prior, path = usual[index]
        assert_close(text, items[f"{name}/text_p{p}"], 0)
        assert_close(mel, items[f"{name}/mel"], 2e-3)
        assert_close(pitch, items[f"{name}/pitch_norm"], 1e-6)
        assert_close(energy, items[f"{name}/energy"], 1e-3)
        assert_close(prior, items[f"{name}/prior_interp_p{p}"], 1e-9)
        assert (length, speaker, path) == (len(text), None, str(fastpitch / f"wavs/{name}.wav"))
        assert_close(other[index][3], items[f"{name}/pitch_hz"], 0)
        assert_close(other[index][6], items[f"{name}/prior_exact_p{p}"], 1e-9)
        if p:
            spaced = dataset(fastpitch, "audio_text.txt", **options, **spaces)[index][0]
            assert_close(spaced, items[f"{name}/text_p1_spaces"], 0)


def test_the_batch_matches_through_torchs_dataloader(fastpitch):
    expected, options = reference("batch.npz"), {"p_arpabet": 1.0, "load_pitch_from_disk": True}
    items = dataset(fastpitch, [fastpitch / "audio_pitch_text.txt"], **options, epochs=1000)
    assert isinstance(items, torch.utils.data.Dataset)
    (batch,) = torch.utils.data.DataLoader(
        pickle.loads(pickle.dumps(items)), 4, collate_fn=TTSCollate()
    )
    for found, (name, error) in zip(batch, FIELDS.items(), strict=False):
        if error is None:
            assert found is None
        else:
            assert isinstance(found, torch.Tensor)
            assert_close(found, expected[name], error)
    assert batch[9] == [str(fastpitch / path) for path in expected["audiopaths"]]
    several = dataset(fastpitch, "audio_pitch_text_speaker.txt", n_speakers=4, **options)
    assert_close(TTSCollate()(list(several))[7], expected["speaker_when_multi"], 0)


def triton(root, lexicon, **options):
    paths = {
        "cmudict_path": lexicon["text.dictionary"],
        "heteronyms_path": lexicon["text.heteronyms"],
    }
    return get_dataloader_fn(
        dataset_path=root, filelist=root / "audio_pitch_text.txt", **paths, **options
    )


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
def test_the_triton_generator_matches(fastpitch, lexicon, precision):
    expected = reference("triton.npz")
    ((ids, inputs, outputs),) = triton(fastpitch, lexicon, batch_size=4, precision=precision)()
    errors = {"ids": 0, "INPUT__0": 0} | {
        f"OUTPUT__{n}": e for n, e in enumerate([2e-3, 0, 0, 1e-6, 1e-3])
    }
    found = {"ids": ids, **inputs, **outputs}
    assert list(found) == list(errors)
    for key, error in errors.items():
        known = expected[f"{precision}/{key}"]
        step = np.spacing(np.abs(known)).astype(float) if known.dtype == np.float16 else 0
        assert (found[key].dtype, found[key].shape) == (known.dtype, known.shape)
        assert (np.abs(found[key] - known.astype(float)) <= error + step).all(), key


def test_the_triton_generator_keeps_a_short_batch_and_starts_afresh(fastpitch, lexicon):
    expected, batches = reference("triton.npz"), triton(fastpitch, lexicon, batch_size=3)
    assert len(list(batches())) == 2
    for number, (ids, _, outputs) in enumerate(batches()):
        assert_close(ids, expected[f"short/{number}/ids"], 0)
        assert_close(outputs["OUTPUT__1"], expected[f"short/{number}/OUTPUT__1"], 0)


def test_fastpitchs_saved_mels_are_read(fastpitch, tmp_path):
    items = reference("items.npz")
    lines = [
        "mels/LJ001-0002.pt|pitch/LJ001-0002.pt|a",
        "batch_size_2/mels/LJ001-0008.pt|pitch/LJ001-0008.pt|b",
    ]
    path = write_list(tmp_path, lines, "mels.txt")
    saved = TTSDataset(fastpitch, path, ["english_cleaners_v2"], 80)
    for item, name in zip(saved, FOUR_CLIPS, strict=False):
        assert_close(item[1], items[f"{name}/mel"], 0)
        assert_close(item[3], items[f"{name}/pitch_norm"], 1e-6)
    path = write_list(tmp_path, lines[:1], "mels.txt")
    computed = dataset(fastpitch, path, load_mel_from_disk=True, pitch_variant="0.11")
    assert_close(computed[0][3], items["LJ001-0002/pitch_norm"], 1e-6)


def test_a_pitch_file_with_a_batchs_padding_is_named(fastpitch, tmp_path):
    path = write_list(tmp_path, ["wavs/LJ001-0008.wav|batch_size_2/pitch/LJ001-0008.pt|a"], "l.txt")
    with pytest.raises(voxmill.DataError, match=r"l\.txt, line 1.*\(1, 164\).*154 frames"):
        dataset(fastpitch, path, load_pitch_from_disk=True)[0]


def test_the_export_matches_what_fastpitchs_script_wrote(fastpitch, tmp_path):
    """Each file holds only its clip, where FastPitch's script keeps a batch's padding."""
    recipe = voxmill.recipe(
        "fastpitch", {"features.pitch.variant": "0.11", "text.phoneme_probability": 0}
    )
    store = voxmill.prepare(fastpitch / "audio_text.txt", tmp_path / "s", recipe)
    voxmill.export(store, tmp_path / "out", "fastpitch")
    for path in [*fastpitch.glob("mels/*.pt"), *fastpitch.glob("pitch/*.pt")]:
        ours = torch.load(tmp_path / "out" / path.relative_to(fastpitch), weights_only=True)
        assert_close(ours, torch.load(path).numpy(), 2e-3 if "mels" in path.parts else 0)
        assert ours.untyped_storage().nbytes() == 4 * ours.numel()
    prior = torch.load(fastpitch / "alignment_priors/LJ001-0002.pt").numpy()
    assert_close(store["LJ001-0002"]["prior"], prior, 1e-7)


def test_an_export_trains_as_the_store_does(store, tmp_path):
    view = store[:6]
    voxmill.export(view, tmp_path, "fastpitch")
    items = TTSDataset(
        tmp_path,
        tmp_path / "mel_pitch_text.txt",
        ["english_cleaners_v2"],
        80,
        p_arpabet=0,
        n_speakers=5,
    )
    for item, batch in zip(items, voxmill.Loader(view, 1, shuffle=False), strict=True):
        text, mel, _, pitch, energy, speaker, prior, _ = item
        ours = {
            "tokens": text,
            "mel": mel.T,
            "pitch": pitch[0],
            "energy": energy,
            "speaker_id": speaker,
        }
        np.testing.assert_equal(
            {k: np.asarray(v) for k, v in ours.items()}, {k: batch[k][0] for k in ours}
        )
        np.testing.assert_allclose(prior, batch["prior"][0], rtol=0, atol=1e-7)
    with pytest.raises(voxmill.UsageError, match="not empty"):
        voxmill.export(view, tmp_path, "fastpitch")


def test_an_id_never_leads_out_of_an_export(tmp_path):
    add_clip(tmp_path / "corpus", "a", 0)
    shutil.copy(tmp_path / "corpus/wavs/a.wav", tmp_path / "a.wav")
    write_list(tmp_path / "corpus", ["a|one", "../../a|two"])
    store = voxmill.prepare(tmp_path / "corpus", tmp_path / "s", "fastpitch")
    before = files_of(tmp_path)
    voxmill.export(store, tmp_path / "out", "fastpitch")
    added = {str(path.parent) for path in files_of(tmp_path).keys() - before.keys()}
    assert added == {"out", "out/mels", "out/pitch"}
    assert len(list((tmp_path / "out/mels").iterdir())) == 2


def test_the_generator_reads_pitch_files_without_torch(own):
    torch.save(torch.full((1, dataset(own, "list.txt")[0][1].shape[1]), 280.44241), own / "a.pt")
    write_list(own, ["wavs/a.wav|a.pt|text"], "list.txt")
    program = """if True:
        import sys
        sys.modules["torch"] = None
        from voxmill.compat.fastpitch import get_dataloader_fn
        batches = get_dataloader_fn(dataset_path=".", filelist="list.txt", p_arpabet=0)
        print(next(batches())[2]["OUTPUT__3"].mean())
        try:
            from voxmill.compat.fastpitch import TTSDataset
        except ImportError as error:
            print(error)
    """
    pitch, message = python("-c", program, cwd=own).stdout.splitlines()
    assert pitch == "1.0"
    assert "extra 'torch'" in message


def test_the_arguments_keep_fastpitchs_order():
    assert (
        list(inspect.signature(get_dataloader_fn).parameters)[:22]
        == (
            "batch_size precision heteronyms_path cmudict_path dataset_path filelist text_cleaners "
            "n_mel_channels symbol_set p_arpabet n_speakers load_mel_from_disk "
            "load_pitch_from_disk pitch_mean pitch_std max_wav_value sampling_rate filter_length "
            "hop_length win_length mel_fmin mel_fmax"
        ).split()
    )


def test_another_rate_hop_and_sample_format_work(own):
    """FastPitch's pitch ignores the rate and hop, and it reads only mono 16-bit audio right."""
    expected = dataset(own, "list.txt")[0]
    samples = soundfile.read(own / "wavs/a.wav")[0]
    soundfile.write(own / "wavs/a.wav", np.stack([samples, samples], 1), 22050, "FLOAT")
    assert torch.equal(dataset(own, "list.txt")[0][1], expected[1])
    soundfile.write(own / "wavs/a.wav", voice(0, 8000, 16000), 16000)
    _, mel, _, pitch, energy, *_ = dataset(own, "list.txt", sampling_rate=16000, hop_length=200)[0]
    assert mel.shape[1] == pitch.shape[1] == len(energy) == 41


def test_the_pitch_cache_cannot_go_stale(own):
    """FastPitch's own cache outlives a change of the audio or the settings."""

    def pitch(cached, **options):
        cache = {"pitch_online_dir": own / "cache"} if cached else {}
        return dataset(own, "list.txt", **cache, **options)[0][3]

    for options in ({}, {}, {"pitch_mean": 100, "pitch_std": 3}, {"pitch_variant": "0.11"}):
        assert torch.equal(pitch(True, **options), pitch(False, **options))
    assert len(list((own / "cache").rglob("*.pt"))) == 2
    add_clip(own, "a", seed=50)
    assert torch.equal(pitch(True), pitch(False))
    for path in (own / "cache").rglob("*.pt"):
        torch.save(torch.full_like(torch.load(path), 150), path)
    assert (pitch(True, pitch_mean=None) == 150).all()  # so the cache is really read


def test_ties_keep_their_order_in_a_large_batch(own):
    """In FastPitch, texts of equal length have no set order."""
    item = dataset(own, "list.txt")[0]
    assert TTSCollate()([(*item[:7], n) for n in range(40)])[9] == list(range(40))


@pytest.mark.parametrize(
    ("line", "options", "message"),
    [
        ("wavs/a.wav|text|3", {}, "speaker 3, but n_speakers is 1"),
        ("wavs/a.wav|text|3", {"n_speakers": 3}, "speaker 3, but n_speakers is 3"),
        ("wavs/a.wav|text", {"n_speakers": 2}, "has no speaker"),
        ("wavs/a.wav|one|two", {}, "3 fields"),
        ("wavs/a.wav|", {}, "the text is empty"),
        ("wavs/a.wav|#", {}, "nothing in the text"),
        ("wavs/z.wav|text", {}, "wavs/z.wav is missing"),
        ("wavs/a.wav|text", {"load_pitch_from_disk": True}, "names no pitch file"),
        ("wavs/a.wav|text", {"load_mel_from_disk": True}, "not a saved mel"),
    ],
)
def test_every_line_is_checked_up_front(own, line, options, message):
    """In FastPitch, a speaker can become the text, and a `|` loses part of a transcript."""
    with pytest.raises(voxmill.DataError, match=rf"list\.txt, line 2 \(.\): .*{message}"):
        dataset(own, write_list(own, ["", line], "list.txt"), **options)


def test_a_missing_dictionary_is_an_error_and_no_download(own, monkeypatch):
    """FastPitch itself starts a download."""
    monkeypatch.chdir(own)
    monkeypatch.setattr(cmudict, "_loaded", None)
    before = files_of(own)
    with pytest.raises(voxmill.UsageError, match="Cannot read cmudict"):
        get_dataloader_fn(dataset_path=own, filelist="list.txt")
    with pytest.raises(voxmill.UsageError, match=r"cmudict\.initialize"):
        dataset(own, "list.txt", p_arpabet=1.0)
    assert files_of(own) == before
