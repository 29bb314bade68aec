"""Arrays come from librosa, PyTorch, Kaldi's port and recorded outputs, never from voxmill."""

import io
import tomllib

import numpy as np
import pytest
import soundfile

import voxmill
from support import DEMO, numpy_spectrogram, read_audio, reference, shared
from voxmill import identify
from voxmill._recipes.recipe import Recipe
from voxmill._recipes.toml import builtin_names

librosa = pytest.importorskip("librosa")
torch = pytest.importorskip("torch")
knf = pytest.importorskip("kaldi_native_fbank")
signal = pytest.importorskip("scipy.signal")

pytestmark = pytest.mark.filterwarnings("ignore:Empty filters", "error::RuntimeWarning")

RATE = 22050


def speech(number):
    """Return synthetic speech, over the faint noise that any recording has."""
    samples = read_audio(DEMO / f"wavs/mill-{number:02}.wav")[0]
    return samples + np.random.default_rng(number).normal(0, 2e-4, len(samples)).astype("float32")


CLIP = speech(1)


@pytest.fixture
def wav(tmp_path):
    soundfile.write(tmp_path / "clip.wav", CLIP, RATE, "FLOAT")
    return tmp_path / "clip.wav"


def at(rate, samples=CLIP, source=RATE):
    return librosa.resample(samples, orig_sr=source, target_sr=rate)


def mel(samples=CLIP, rate=RATE, **settings):
    usual = {"n_fft": 1024, "hop_length": 256, "n_mels": 80, "power": 1, "pad_mode": "reflect"}
    return librosa.feature.melspectrogram(y=samples, sr=rate, **usual | settings)


def ln(values, floor=1e-5):
    return np.log(np.maximum(values, floor))


def torch_mel(samples, window, *, center=True, epsilon=1e-9):
    stft = torch.stft(
        torch.tensor(samples), 1024, 256, window=window, center=center, return_complex=True
    )
    filters = librosa.filters.mel(sr=RATE, n_fft=1024, n_mels=80, fmax=8000)
    return filters @ np.sqrt(stft.abs().numpy() ** 2 + epsilon)


def fastpitch(samples=CLIP):
    return ln(mel(samples, fmax=8000))


def nemo():
    return ln(torch_mel(CLIP, torch.hann_window(1024, periodic=False)), 1e-38)


def hifigan(samples=CLIP, **options):
    padded = np.pad(samples, 384, "reflect")
    return ln(torch_mel(padded, torch.hann_window(1024), center=False, **options))


def tacotron2():
    trimmed = librosa.effects.trim(CLIP, top_db=60)[0]
    return np.log10(np.maximum(mel(trimmed, fmin=80, fmax=7600), 1e-10)).T


def whisper(samples=None, bins=80):
    samples = librosa.util.fix_length(at(16000) if samples is None else samples, size=480000)
    power = mel(samples, 16000, n_fft=400, hop_length=160, n_mels=bins, power=2)[:, :-1]
    logs = np.log10(np.maximum(power, 1e-10))
    return (np.maximum(logs, logs.max() - 8) + 4) / 4


def vocos():
    return ln(mel(at(24000), 24000, n_mels=100, htk=True, norm=None), 1e-7)


def kaldi_port(options, kind, gain, **mel_options):
    options.frame_opts.dither = 0
    for key, value in mel_options.items():
        setattr(options.mel_opts, key, value)
    computer = kind(options)
    computer.accept_waveform(16000, at(16000) * gain)
    computer.input_finished()
    return np.array([computer.get_frame(i) for i in range(computer.num_frames_ready)])


def kaldi(bins=80):
    return kaldi_port(knf.FbankOptions(), knf.OnlineFbank, 32768, num_bins=bins)


def lhotse(bins=80):
    options = knf.FbankOptions()
    options.frame_opts.snip_edges = False
    return kaldi_port(options, knf.OnlineFbank, 1, num_bins=bins, high_freq=-400)


def mfcc(energy=False, gain=32768, cepstra=13):
    options = knf.MfccOptions()
    options.use_energy, options.num_ceps = energy, cepstra
    return kaldi_port(options, knf.OnlineMfcc, gain, num_bins=23)


def emphasised(bins=80):
    samples = signal.lfilter([1, -0.97], 1, at(16000))
    frames = {"n_fft": 512, "hop_length": 160, "win_length": 400, "window": np.hanning(400)}
    power = mel(samples, 16000, **frames, n_mels=bins, power=2, pad_mode="constant")
    return np.log(power + 2**-24)


def standardised(frames):
    return (frames - frames.mean(axis=0)) / frames.std(axis=0, ddof=1)


def w2v_bert():
    frames = standardised(kaldi())
    return np.pad(frames, ((0, len(frames) % 2), (0, 0))).reshape(-1, 160)


PEERS = {
    "lhotse-fbank": lhotse,
    "mfcc": mfcc,
    "parakeet": lambda: np.pad(standardised(emphasised().T[:-1]), ((0, 1), (0, 0))),
    "fastpitch": fastpitch,
    "nemo-fastpitch": nemo,
    "hifigan": hifigan,
    "tacotron2": tacotron2,
    "whisper": whisper,
    "kaldi-fbank": kaldi,
    "vocos": vocos,
    "deepspeech": lambda: numpy_spectrogram(at(16000).astype(float), 16000),
}


def names(array, samples=CLIP, rate=RATE):
    return [match["recipe"] for match in identify(samples, array, rate=rate)["matches"]]


def found(array, samples=CLIP, rate=RATE):
    """Return the one searched match, and its recipe."""
    (match,) = identify(samples, array, rate=rate)["matches"]
    return match, Recipe(tomllib.loads(match["recipe"]))


def difference(recipe, array, samples=CLIP, rate=RATE):
    """Return how far a recipe's output is from (bins, frames), as a share of their deviation."""
    (ours,) = recipe.extract(samples, rate).values()
    assert ours.shape == array.T.shape
    return np.sqrt(np.mean((ours - array.T) ** 2)) / array.astype(float).std()


def spectrograms_of(name):
    """Return all that decides the numbers of each of a built-in recipe's spectrograms."""
    tree = tomllib.loads(voxmill.recipe(name).to_toml())
    tables = [table for table in tree["features"].values() if table["kind"] == "spectrogram"]
    return [(tree["audio"], table | {"enabled": True}) for table in tables]


@pytest.mark.sweep
@pytest.mark.parametrize("name", PEERS)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_built_in_recipe_is_named_with_its_twins_and_without_its_neighbours(name, dtype):
    listed = names(PEERS[name]().astype(dtype))
    twins = {other for other in builtin_names() if spectrograms_of(other) == spectrograms_of(name)}
    assert twins <= set(listed)
    assert set(listed) & set(PEERS) == {name}


def test_every_built_in_spectrogram_is_named_from_its_own_output():
    tried = [name for name in builtin_names() if spectrograms_of(name)]
    assert set(tried) >= set(PEERS)
    for name in tried:
        audio, table = spectrograms_of(name)[0]
        array = Recipe({"audio": audio, "features": {"x": table}}).extract(CLIP, RATE)["x"]
        assert name in names(array)


@pytest.mark.parametrize(
    ("name", "pipeline", "file", "key"),
    [
        ("fastpitch", "fastpitch", "items.npz", "LJ001-0002/mel"),
        ("nemo-fastpitch", "nemo", "items.npz", "LJ001-0002/log_mel"),
        ("tacotron2", "tacotron2", "dump/train/raw-feats/LJ001-0002-raw-feats.npy", None),
        ("deepspeech", "deepspeech", "features.npz", "LJ001-0002"),
    ],
)
def test_the_original_pipelines_are_named_first(name, pipeline, file, key):
    array = reference(file, pipeline)[key] if key else np.load(reference(file, pipeline))
    folder = "reference/deepspeech" if name == "deepspeech" else "corpora/ljspeech"
    assert names(array, *read_audio(shared(f"{folder}/wavs/LJ001-0002.wav")))[0] == name


@pytest.mark.parametrize(
    ("make", "name", "settings"),
    [
        (w2v_bert, "w2v-bert", {}),
        (PEERS["parakeet"], "parakeet", {}),
        (lambda: standardised(emphasised(128).T[:-1]), "parakeet", {"features.mel.bins": 128}),
        (lambda: mfcc(energy=True), "mfcc", {"features.mfcc.log_energy": True}),
        (lambda: mfcc(gain=1), "mfcc", {"features.mfcc.gain": 1}),
        (lambda: mfcc(cepstra=20), "mfcc", {"features.mfcc.cepstra": 20}),
    ],
)
def test_a_recognisers_input_is_named_with_the_changes_that_it_needs(make, name, settings):
    (match,) = identify(CLIP, make(), rate=RATE)["matches"]
    assert (match["recipe"], match["settings"], match["notes"]) == (name, settings, [])


def test_whisper_is_named_with_128_bins():
    match = identify(CLIP, whisper(bins=128), rate=RATE)["matches"][0]
    assert (match["recipe"], match["settings"]) == ("whisper", {"features.mel.bins": 128})


@pytest.mark.parametrize(
    "change",
    [
        lambda a: a.T,
        lambda a: a[None, None].astype("float64"),
        lambda a: a[:, :-1],
        lambda a: np.pad(a, ((0, 0), (0, 1)), "edge"),
        lambda a: np.pad(a, ((0, 0), (0, 200))),
    ],
)
def test_the_layout_does_not_matter(change):
    assert "fastpitch" in names(change(fastpitch()))


def test_a_square_array_is_read_either_way():
    samples = CLIP[: 79 * 256]
    array = fastpitch(samples)
    assert array.shape == (80, 80)
    assert "fastpitch" in names(array, samples)
    assert "fastpitch" in names(array.T, samples)


def test_a_normalised_built_in_is_named_with_its_figures():
    array = tacotron2()
    mean, std = array.mean(axis=0) + 0.1, array.std(axis=0) * 1.1
    match = identify(CLIP, (array - mean) / std, rate=RATE)["matches"][0]
    assert match["recipe"] == "tacotron2"
    np.testing.assert_allclose(match["settings"]["features.mel.mean"], mean, atol=1e-4)
    np.testing.assert_allclose(match["settings"]["features.mel.std"], std, atol=1e-4)
    assert "bin by bin" in match["notes"][0]


def test_another_resampler_is_allowed_for_and_mentioned():
    match = identify(CLIP, whisper(signal.resample_poly(CLIP, 320, 441)), rate=RATE)["matches"][0]
    assert match["recipe"] == "whisper"
    assert any("another resampler" in note for note in match["notes"])


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("make", "settings"),
    [
        (lambda: ln(mel(fmax=7990)), {"fmax": 7990}),
        (lambda: fastpitch() * 20 / np.log(10), {"log": "log10", "factor": 20}),
        (lambda: hifigan(epsilon=1e-6), {"framing": "same", "epsilon": 1e-6}),
        (lambda: kaldi(40).T, {"window": "povey", "preemphasis": 0.97, "gain": 32768}),
        (lambda: lhotse(40).T, {"framing": "unsnipped", "fmax": 7600}),
        (lambda: emphasised(64), {"preemphasis_of": "clip", "pad_mode": "zeros"}),
    ],
)
def test_a_built_in_with_one_change_is_not_named_but_found(make, settings):
    _, recipe = found(array := make())
    assert {key: recipe[f"features.mel.{key}"] for key in settings} == settings
    assert difference(recipe, array) < 1e-4


def test_numbers_that_are_not_round_are_found():
    array = np.log(mel(n_fft=1102, hop_length=221, n_mels=57, fmin=71.3, fmax=6543.2) + 3e-4)
    settings = {"fft": 1102, "hop": 221, "fmin": 71.3, "fmax": 6543.2, "offset": 3e-4}
    _, recipe = found(array)
    assert {key: recipe[f"features.mel.{key}"] for key in settings} == settings


def test_a_linear_spectrogram_is_found():
    array = np.abs(librosa.stft(CLIP, n_fft=512, hop_length=200, win_length=400))
    _, recipe = found(array)
    assert recipe["features.spectrogram.power"] == 1
    assert difference(recipe, array) < 1e-5


def test_the_printed_recipe_is_a_file_that_gives_the_array(cli, wav, tmp_path):
    power = mel(at(16000), 16000, n_fft=800, hop_length=200, power=2, fmin=55, center=False)
    array = librosa.power_to_db(power, ref=np.max, top_db=60)
    torch.save(torch.tensor(array)[None], tmp_path / "mel.pt")
    printed = cli("identify", wav, tmp_path / "mel.pt").out
    (tmp_path / "found.toml").write_text(printed, "utf-8")
    recipe = voxmill.recipe(tmp_path / "found.toml")
    assert "np.max" in printed
    assert recipe["features.mel.dynamic_range"] * recipe["features.mel.factor"] == 60
    assert difference(recipe, array) < 1e-5


def test_the_command_names_a_built_in(cli, wav, tmp_path):
    np.save(tmp_path / "mel.npy", nemo())
    first = cli("identify", wav, tmp_path / "mel.npy", "--json").json["matches"][0]
    assert first["recipe"] == "nemo-fastpitch"
    assert 0 <= first["error"] < 2e-4
    out = cli("identify", wav, tmp_path / "mel.npy").out
    assert out.startswith("nemo-fastpitch --set features.mel.enabled=true fits")


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("make", "said"),
    [
        (lambda: np.random.default_rng(0).normal(size=fastpitch().shape), "does not resemble"),
        (lambda: fastpitch(np.resize(speech(2), len(CLIP))), "does not resemble"),
        (lambda: fastpitch(0 * CLIP), "Every value is"),
        (lambda: fastpitch()[:3, :3], "too small"),
        (lambda: ln(mel(hop_length=300, pad_mode="edge")), "Only the frames at the ends differ"),
    ],
)
def test_what_does_not_fit_is_said_not_to(cli, wav, tmp_path, make, said):
    np.save(tmp_path / "mel.npy", make())
    out = " ".join(cli("identify", wav, tmp_path / "mel.npy").out.split())
    assert out.startswith("No recipe fits.")
    assert said in out


def test_silence_matches_nothing():
    assert names(fastpitch(), 0 * CLIP) == []
    assert names(fastpitch(0 * CLIP), 0 * CLIP) == []


def test_bad_input_is_explained(cli, wav, tmp_path):
    path = tmp_path / "mel.npy"
    assert "no file" in cli("identify", wav, path, status=2).err
    np.save(path, np.ones((2, 80, 50)))
    assert "(2, 80, 50)" in cli("identify", wav, path, status=1).err
    assert "audio and then the array" in cli("identify", path, wav, status=2).err
    np.save(pickled := io.BytesIO(), np.array([{}]), allow_pickle=True)
    path.write_bytes(pickled.getvalue())
    assert "cannot be read" in cli("identify", wav, path, status=1).err


SCALINGS = [
    lambda power: power,
    ln,
    lambda power: np.log10(np.maximum(power, 1e-10)),
    lambda power: librosa.power_to_db(power),
    lambda power: librosa.power_to_db(power, ref=np.max),
    lambda power: librosa.amplitude_to_db(power, top_db=None),
    np.log1p,
    lambda power: np.log(power + 1e-6),
]


def random_settings(random):
    def pick(*options):
        return options[random.integers(len(options))]

    rate = pick(8000, 11025, 16000, 22050, 24000, 32000, 44100, 48000)
    fft = pick(256, 400, 512, 800, 1024, 1200, 2048, 4096)
    return rate, {
        "n_fft": fft,
        "hop_length": min(fft, pick(128, 160, 200, 256, 275, 300, 512, fft // 4)),
        "win_length": min(fft, pick(fft, fft, fft // 2, rate // 40, rate // 20)),
        "window": pick("hann", "hann", "hamming"),
        "center": pick(True, False),
        "pad_mode": pick("reflect", "constant"),
        "power": pick(1, 2),
        "n_mels": pick(20, 40, 64, 80, 100, 128, 160),
        "fmin": pick(0, 0, 20, 55, 80, 125),
        "fmax": min(rate / 2, pick(3800, 7600, 8000, 12000, 24000)),
        "htk": pick(False, True),
        "norm": pick("slaney", None),
    }


@pytest.mark.heavy
def test_random_librosa_settings_are_recovered():
    random, missed = np.random.default_rng(0), []
    for trial in range(50):
        samples, (rate, settings) = speech(1 + trial % 12), random_settings(random)
        array = SCALINGS[trial % len(SCALINGS)](mel(at(rate, samples), rate, **settings))
        matches = identify(samples, array, rate=RATE)["matches"]
        recipe = Recipe(tomllib.loads(matches[0]["recipe"])) if matches else None
        if recipe:  # whatever is reported must be true
            assert difference(recipe, array, samples) < 1e-3, (rate, settings)
        keys = ("audio.rate", "features.mel.fft", "features.mel.hop")
        wanted = [rate, settings["n_fft"], settings["hop_length"]]
        if not recipe or [recipe[key] for key in keys] != wanted:
            missed.append((trial, rate, settings))
    assert len(missed) <= 5, missed
