"""NeMo's own models, trained on its datasets and then on ours."""

import pickle
import random
from unittest.mock import patch

import numpy as np
import pytest
import soundfile

import voxmill
from support import (
    C2,
    C7,
    DEMO,
    assert_close,
    exported_arguments,
    python,
    read_audio,
    voice,
    write_list,
    write_manifest,
)

pytestmark = pytest.mark.upstream

TTS = "nemo.collections.tts"
TOKENISERS = "nemo.collections.common.tokenizers.text_to_speech.tts_tokenizers"
WIDTH, FRAMING = 16, {"sample_rate": 22050, "n_fft": 1024, "highfreq": 8000}
PITCH = {"pitch_fmin": C2, "pitch_fmax": C7, "pitch_mean": 212.0, "pitch_std": 68.0}


@pytest.fixture
def nemos():
    """NeMo's module of datasets, which has its own classes again afterwards."""
    import torch
    from nemo.collections.tts.data import dataset

    torch.set_num_threads(1)
    with patch.dict(vars(dataset)):
        yield dataset


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    """Manifests of four and two short pieces of speech, by two speakers, in the working folder."""
    monkeypatch.chdir(tmp_path)
    texts = [
        "The mill’s wheel.",
        "Café, at 9 A.M.",
        "The wheel",
        "mill on the hill!",
        "A mill",
        "So?",
    ]
    entries = []
    for number, text in enumerate(texts):
        samples, rate = soundfile.read(DEMO / f"wavs/mill-0{number + 1}.wav", 22050 + 999 * number)
        soundfile.write(path := tmp_path / f"{number}.wav", samples, rate)
        entries.append({"audio_filepath": str(path), "text": text, "speaker": number % 2})
        entries[-1]["duration"] = len(samples) / rate
    write_manifest(tmp_path / "train.json", entries[:4])
    write_manifest(tmp_path / "val.json", entries[4:])
    write_list(tmp_path, ["MILL  M IH1 L", "WHEEL  W IY1 L"], "words")
    return tmp_path


def tokeniser(phones, pad_with_space=True):
    if not phones:
        return {"_target_": f"{TOKENISERS}.EnglishCharsTokenizer", "pad_with_space": pad_with_space}
    g2p = {"_target_": f"{TTS}.g2p.models.en_us_arpabet.EnglishG2p", "phoneme_dict": "words"}
    table = {"_target_": f"{TOKENISERS}.EnglishPhonemesTokenizer", "stresses": True, "chars": True}
    return table | {"pad_with_space": True, "g2p": g2p | {"phoneme_probability": 0.5}}


def configuration(model, folder):
    """Return the smallest configuration of one of the three models."""
    dataset = FRAMING | {"_target_": f"{TTS}.data.dataset.TTSDataset", "sup_data_path": folder}
    dataset["sup_data_types"] = ["align_prior_matrix", "pitch"]
    predictor = {"_target_": f"{TTS}.modules.fastpitch.TemporalPredictor", "input_size": WIDTH}
    predictor |= {"kernel_size": 3, "filter_size": WIDTH, "dropout": 0.1}
    mels = {"_target_": "nemo.collections.asr.modules.AudioToMelSpectrogramPreprocessor"}
    mels |= {"features": 80, "n_window_size": 1024, "n_window_stride": 256, "pad_to": 1}
    mels |= {"window_size": False, "window_stride": False, "dither": 0.0, "normalize": None}
    aligner = {"_target_": f"{TTS}.modules.aligner.AlignmentEncoder", "n_text_channels": WIDTH}
    settings = PITCH | {
        "n_mel_channels": 80,
        "symbols_embedding_dim": WIDTH,
        "text_tokenizer": tokeniser(phones=model != "mixer-tts-x"),
        "preprocessor": mels | FRAMING,
        "alignment_module": aligner,
        "duration_predictor": predictor,
        "pitch_predictor": predictor,
        "optim": {"name": "adam", "lr": 0.01},
    }
    if model == "fastpitch":
        dataset |= PITCH | {"pitch_norm": True}
        layers = {"n_layer": 1, "n_head": 1, "d_model": WIDTH, "d_head": WIDTH, "d_inner": WIDTH}
        layers |= {"kernel_size": 3, "dropout": 0.1, "dropatt": 0.1}
        transformer = f"{TTS}.modules.transformer.FFTransformer"
        settings |= {"learn_alignment": True, "pitch_embedding_kernel_size": 3}
        settings["max_token_duration"] = 75
        settings["input_fft"] = layers | {"_target_": f"{transformer}Encoder", "d_embed": WIDTH}
        settings["output_fft"] = layers | {"_target_": f"{transformer}Decoder"}
    else:
        layers = {"_target_": f"{TTS}.modules.mixer_tts.MixerTTSModule", "num_tokens": -1}
        layers |= {"feature_dim": WIDTH, "num_layers": 1, "kernel_sizes": [3]}
        settings |= {f"{name}_loss_scale": 0.1 for name in ("pitch", "durs", "mel")}
        settings |= {"encoder": layers, "decoder": layers, "bin_loss_start_ratio": 0.2}
        settings["bin_loss_warmup_epochs"] = 1
        settings["pitch_emb"] = {"_target_": "torch.nn.Conv1d", "_args_": [1, WIDTH, 1]}
    if model == "mixer-tts-x":
        dataset |= {"_target_": f"{TTS}.data.dataset.MixerTTSXDataset", "lm_model": "albert"}
        dataset["sup_data_types"].append("lm_tokens")
        attention = {"_target_": f"{TTS}.modules.mixer_tts.SelfAttentionModule"}
        settings |= {"cond_on_lm_embeddings": True, "lm_model": "albert"}
        settings["self_attention_module"] = attention | {"n_text_channels": WIDTH}
    for part, manifest in (("train", "train.json"), ("validation", "val.json")):
        settings[f"{part}_ds"] = {
            "dataset": dataset | {"manifest_filepath": manifest},
            "dataloader_params": {"batch_size": 2, "shuffle": part == "train"},
        }
    return settings


def train(settings):
    """Return a model after two epochs, with each step's loss and then the validation's."""
    import lightning.pytorch as lightning
    from nemo.collections.tts import models
    from omegaconf import OmegaConf

    losses = []

    class Record(lightning.Callback):
        def on_train_batch_end(self, trainer, model, outputs, *_):
            losses.append(outputs["loss"].item())

    lightning.seed_everything(0)
    quiet = dict.fromkeys(("enable_checkpointing", "enable_progress_bar"), False)
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=2,
        num_sanity_val_steps=0,
        callbacks=[Record()],
        **quiet,
        logger=lightning.loggers.CSVLogger("logs"),
    )
    is_fastpitch = "input_fft" in settings
    model = (models.FastPitchModel if is_fastpitch else models.MixerTTSModel)(
        OmegaConf.create(settings), trainer
    )
    if g2p := getattr(model.vocab if is_fastpitch else model.tokenizer, "g2p", None):
        g2p._rng.seed(0)
    if not is_fastpitch:  # NeMo 2.7 counts one frame too few for Mixer-TTS, with any dataset
        count_frames = model.preprocessor.featurizer.get_seq_len
        model.preprocessor.featurizer.get_seq_len = lambda samples: count_frames(samples) + 1
    trainer.fit(model)
    return model, [*losses, trainer.callback_metrics["val_loss"].item()]


def fix_nemos_mixer_dataset(nemos):
    """NeMo's class unpacks 16 of its parent's 18 values. Keep its tokens, and fix only that."""
    import torch

    parent = nemos.TTSDataset

    class Fixed(nemos.MixerTTSXDataset):
        def __getitem__(self, index):
            return parent.__getitem__(self, index), torch.tensor(self.id2lm_tokens[index])

        def _collate_fn(self, batch):
            items, ids = zip(*batch, strict=True)
            padded = torch.nn.utils.rnn.pad_sequence(ids, True, self.lm_padding_value)
            return self.join_data(self.general_collate_fn(items) | {"lm_tokens": padded})

    nemos.MixerTTSXDataset = Fixed


@pytest.mark.parametrize("name", ["fastpitch", "mixer-tts", "mixer-tts-x"])
def test_one_call_gives_nemos_own_losses(nemos, corpus, name):
    from voxmill.compat.nemo import TTSDataset, replace_datasets

    fix_nemos_mixer_dataset(nemos)
    model, wanted = train(configuration(name, "theirs"))
    assert not isinstance(model._train_dl.dataset, TTSDataset)
    replace_datasets()
    model, found = train(configuration(name, "ours"))
    assert isinstance(model._train_dl.dataset, TTSDataset)
    assert (len(found), np.isfinite(found).all()) == (5, True)
    assert found == pytest.approx(wanted, rel=1e-4)
    if name == "mixer-tts-x":  # whose inference asks the dataset for its tokeniser
        model.text_normalizer_call = str
        assert model.eval().generate_spectrogram(raw_texts=["a mill"]).shape[:2] == (1, 80)


def made(table, **arguments):
    from hydra.utils import instantiate

    return instantiate(table, **arguments)


@pytest.mark.parametrize("pad_with_space", [False, True])
def test_every_type_of_data_and_albert_are_nemos(nemos, corpus, pad_with_space):
    import torch
    from nemo.collections.tts.parts.utils.helpers import process_batch

    from voxmill.compat.nemo import MixerTTSXDataset

    fix_nemos_mixer_dataset(nemos)
    types = "log_mel align_prior_matrix pitch energy speaker_id voiced_mask p_voiced lm_tokens"
    arguments = FRAMING | {"manifest_filepath": "train.json", "lm_model": "albert"}
    arguments["sup_data_types"] = [*types.split(), "reference_audio"]
    arguments["text_tokenizer"] = made(tokeniser(False, pad_with_space))

    def batch(dataset):  # as scripts/dataset_processing/tts/resynthesize_dataset.py reads it
        random.seed(0)
        return process_batch(
            dataset.collate_fn([dataset[n] for n in range(4)]), dataset.sup_data_types
        )

    theirs = nemos.MixerTTSXDataset(**arguments, sup_data_path="theirs")
    ours = MixerTTSXDataset(**arguments, sup_data_path="ours")
    torch.testing.assert_close(
        batch(pickle.loads(pickle.dumps(ours))), batch(theirs), rtol=0, atol=5e-3
    )
    assert (ours.lengths, ours.lm_padding_value) == (theirs.lengths, theirs.lm_padding_value)
    for marks in (False, True):
        ids = [
            each.lm_model_tokenizer.encode("1,000 Mills", add_special_tokens=marks)
            for each in (ours, theirs)
        ]
        assert ids[0] == ids[1]


def test_nemos_other_datasets_work_after_the_call(nemos, corpus):
    from nemo.collections.tts.models import ssl_tts

    from voxmill.compat.nemo import replace_datasets

    def vocoders_files():
        dataset = nemos.VocoderDataset("train.json", 22050, n_segments=4096, min_duration=1.05)
        return [line["audio_filepath"] for line in dataset.data]

    wanted, own_class = vocoders_files(), nemos.TTSDataset
    replace_datasets()
    assert (vocoders_files(), len(wanted)) == (wanted, 2)
    assert ssl_tts.TTSDataset is own_class  # which alone cuts segments and shifts pitch
    assert len(own_class("train.json", 22050, made(tokeniser(False)), segment_max_duration=1)) == 4


def test_the_call_follows_the_installed_librosa(nemos, corpus, monkeypatch):
    from voxmill.compat.nemo import TTSDataset, _dataset, replace_datasets

    def pitch(folder, **options):
        options |= {"sup_data_types": ["pitch"], "sup_data_path": folder}
        return TTSDataset("train.json", 22050, made(tokeniser(False)), **options)[0][
            "pitch"
        ].tolist()

    monkeypatch.setattr(TTSDataset, "_pitch_variant", None)
    monkeypatch.setattr(_dataset, "version", lambda package: "0.10.2.post1")
    replace_datasets()
    assert pitch("a") == pitch("b", pitch_variant="0.9") != pitch("c", pitch_variant="0.11")


def test_nemos_tokeniser_does_not_repeat_its_draws_in_workers(nemos, corpus):
    import torch

    from voxmill.compat.nemo import TTSDataset

    entry = {"audio_filepath": "0.wav", "text": "mill " * 40}
    write_manifest(corpus / "m.json", [entry | {"audio_filepath": f"{n}.wav"} for n in range(2)])

    def epochs(kind):
        torch.manual_seed(0)
        dataset = kind("m.json", 22050, made(tokeniser(True)))
        loader = torch.utils.data.DataLoader(dataset, num_workers=2, collate_fn=dataset.collate_fn)
        return [tuple(batch[2][0].tolist()) for _ in range(2) for batch in loader]

    assert len(set(epochs(nemos.TTSDataset))) == 1
    assert len(set(ours := epochs(TTSDataset))) == 4
    assert epochs(TTSDataset) == ours


def test_the_exports_arguments_give_nemo_the_stores_features(nemos, corpus):
    from hydra import compose, initialize_config_dir
    from omegaconf import OmegaConf

    changes = [
        "audio.trim=true",
        "audio.trim_db=20",
        "features.mel.fft=2048",
        "features.mel.hop=512",
    ]
    python(
        "-m",
        "voxmill",
        "prepare",
        DEMO,
        "s",
        "--recipe=nemo-fastpitch",
        *(f"--set={each}" for each in changes),
    )
    arguments = exported_arguments("s", corpus / "my voice, №1", "nemo")
    dataset = {"_target_": f"{TTS}.data.dataset.TTSDataset", "sample_rate": 22050}
    dataset |= {"sup_data_path": "${sup_data_path}", "sup_data_types": ["pitch", "log_mel"]}
    dataset |= {"n_fft": "${n_fft}", "win_length": "${n_window_size}"}
    dataset["hop_length"] = "${n_window_stride}"
    keys = "train_dataset validation_datasets sup_data_path pitch_mean pitch_std n_fft"
    settings = dict.fromkeys([*keys.split(), "n_window_size", "n_window_stride"], "???")
    settings["model"] = {
        "train_ds": {"dataset": dataset | {"manifest_filepath": "${train_dataset}"}},
        "validation_ds": {"dataset": dataset | {"manifest_filepath": "${validation_datasets}"}},
    }
    OmegaConf.save(settings, "trainer.yaml")
    with initialize_config_dir(str(corpus), version_base=None):
        model = compose("trainer", arguments).model
    rows = {row["id"]: row for row in voxmill.open("s")}
    with patch("librosa.pyin", side_effect=AssertionError("NeMo did not find the saved pitch")):
        for part in model.values():
            own = made(part.dataset, text_tokenizer=made(tokeniser(False)))
            for number, line in enumerate(own.data):
                audio, mel, pitch = (own[number][at] for at in (0, 4, 8))
                row = rows.pop(line["audio_filepath"][-11:-4])
                assert (len(audio), mel.shape[1]) == (len(row["audio"]), len(pitch))
                assert pitch.tolist() == row["pitch"].tolist()
    assert not rows


@pytest.mark.parametrize("bins", [80, 128])
def test_parakeet_gives_the_batches_of_nemos_preprocessor(tmp_path, bins):
    import torch
    from nemo.collections.asr.parts.preprocessing.features import FilterbankFeatures

    (folder := tmp_path / "clips").mkdir()
    for length in (160, 319, 320, 4000, 4159, 16001):
        soundfile.write(folder / f"{length}.wav", voice(length, length, 16000), 16000)
    recipe = voxmill.recipe("parakeet", {"features.mel.bins": bins})
    (batch,) = voxmill.Loader(voxmill.prepare(folder, tmp_path / "store", recipe), 6)
    clips = [torch.from_numpy(read_audio(folder / f"{name}.wav")[0]) for name in batch["id"]]
    padded = torch.nn.utils.rnn.pad_sequence(clips, batch_first=True)
    preprocessor = FilterbankFeatures(n_window_size=400, nfilt=bins, pad_to=0).eval()
    expected, lengths = preprocessor(padded, torch.tensor([len(clip) for clip in clips]))
    assert_close(batch["mel_lengths"], lengths)
    assert_close(batch["mel"], expected.transpose(1, 2), 1e-3)
