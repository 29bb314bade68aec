"""An epoch of each drop-in dataset beside a plain equivalent, at the original's default settings.

Times are wall time. The plain ones look letters up in place of a text front end, which spares them.
"""

import json
import shutil
import warnings
from importlib.metadata import packages_distributions

import numpy as np
import soundfile
import tensorflow as tf
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader

import peers
import voxmill
from harness import RATE, arguments, corpus, report, times_as_fast
from voxmill.compat import fastpitch, nemo
from voxmill.compat.tensorflow_tts import CharactorMelDataset

FEW = 2  # clips, where the peer runs librosa's pYIN


def exhaust(batches):
    for _ in batches:
        pass


def letters(text):
    return [ord(letter) % 128 for letter in text]


def read(path):
    return soundfile.read(path, dtype="float32")[0]


def saved_pitch(samples, path):
    """Load a clip's normalised pitch, or else track and save it first."""
    if not path.exists():
        torch.save(torch.from_numpy(np.nan_to_num(peers.pitch(samples))).float(), path)
    pitch = torch.load(path).ravel()
    return torch.where(pitch > 0, (pitch - 214.7) / 65.7, 0)


class Plain(torch.utils.data.Dataset):
    """Items of tokens, mel or audio, pitch and prior, from files."""

    def __init__(self, clips, pitch_folder, *, mel_folder=None, gives_audio=False):
        self.clips, self.pitch_folder = clips, pitch_folder
        self.mel_folder, self.gives_audio = mel_folder, gives_audio
        pitch_folder.mkdir(exist_ok=True)

    def __len__(self):
        return len(self.clips)

    def __getitem__(self, index):
        path, text = self.clips[index]
        name, samples = f"{path.stem}.pt", None if self.mel_folder else read(path)
        mel = torch.load(self.mel_folder / name) if self.mel_folder else peers.mel(samples)
        sound = [torch.from_numpy(samples)] if self.gives_audio else [mel.T, mel.norm(dim=0)]
        prior = torch.from_numpy(peers.interpolated_prior(mel.shape[1], len(text)))
        pitch = saved_pitch(samples, self.pitch_folder / name)
        return torch.tensor(letters(text)), *sound, pitch, prior

    @staticmethod
    def collate_fn(items):
        *fields, priors = zip(*items, strict=True)
        padded = torch.zeros(len(items), *np.max([prior.shape for prior in priors], axis=0))
        for row, prior in zip(padded, priors, strict=True):
            row[: prior.shape[0], : prior.shape[1]] = prior
        return *(pad_sequence(field, True) for field in fields), padded


def epoch_of(make, batch_size, *, emptying=None, workers=0):
    """Return a function that runs an epoch. With a folder to empty, it makes the dataset too."""
    kept = None if emptying else make()

    def epoch():
        if emptying:
            shutil.rmtree(emptying, ignore_errors=True)
        dataset = make() if emptying else kept
        collate = getattr(dataset, "collate_fn", None) or fastpitch.TTSCollate()
        exhaust(DataLoader(dataset, batch_size, True, collate_fn=collate, num_workers=workers))

    return epoch


def fastpitch_rows(clips, export, work):
    """Its training script has batches of 16, pitch from files, and mels from the audio."""

    def ours(clips, *, mel=False, pitch=True, cache=None):
        lines = (
            f"{f'mels/{path.stem}.pt' if mel else path}|{f'pitch/{path.stem}.pt|' * pitch}{text}\n"
            for path, text in clips
        )
        (work / "list.txt").write_text("".join(lines), "utf-8")
        options = {"load_mel_from_disk": mel, "load_pitch_from_disk": pitch, "p_arpabet": 0}
        return fastpitch.TTSDataset(
            export,
            work / "list.txt",
            ["english_cleaners_v2"],
            80,
            **options,
            pitch_online_dir=cache,
        )

    def plain(**options):
        return Plain(clips, export / "pitch", **options)

    cache = work / "online"
    cases = {
        "pitch from files": (epoch_of(lambda: ours(clips), 16), epoch_of(plain, 16)),
        "mels from files too": (
            epoch_of(lambda: ours(clips, mel=True), 16),
            epoch_of(lambda: plain(mel_folder=export / "mels"), 16),
        ),
        f"tracking pitch, {FEW} clips": (
            epoch_of(lambda: ours(clips[:FEW], pitch=False, cache=cache), 16, emptying=cache),
            epoch_of(lambda: Plain(clips[:FEW], cache), 16, emptying=cache),
        ),
        "that pitch cached": (
            epoch_of(lambda: ours(clips, pitch=False, cache=cache), 16),
            epoch_of(plain, 16),
        ),
    }
    rows = [
        times_as_fast(f"FastPitch's `TTSDataset`, {name}, beside PyTorch", *epochs, rounds=3)
        for name, epochs in cases.items()
    ]
    ours(clips)  # which writes the list
    batches = fastpitch.get_dataloader_fn(
        dataset_path=export, filelist=work / "list.txt", p_arpabet=0
    )
    work = "Triton's `get_dataloader_fn`, beside PyTorch's 8 workers"
    return [*rows, times_as_fast(work, lambda: exhaust(batches()), epoch_of(plain, 8, workers=8))]


def nemo_rows(clips, export, work):
    """Its FastPitch has batches of 32 with audio. It makes each mel only to count the frames."""
    folder = work / "sup_data"

    def ours(clips):
        lines = (json.dumps({"audio_filepath": str(path), "text": text}) for path, text in clips)
        (work / "manifest.json").write_text("\n".join(lines))
        options = {"sup_data_types": ["align_prior_matrix", "pitch"], "sup_data_path": folder}
        options |= {"pitch_norm": True, "pitch_mean": 214.7, "pitch_std": 65.7}
        options |= {"use_beta_binomial_interpolator": True, "text_tokenizer_pad_id": 0}
        return nemo.TTSDataset(work / "manifest.json", RATE, letters, **options)

    first = times_as_fast(
        f"NeMo's `TTSDataset`, a first epoch of {FEW} clips, beside PyTorch",
        epoch_of(lambda: ours(clips[:FEW]), 32, emptying=folder),
        epoch_of(lambda: Plain(clips[:FEW], folder, gives_audio=True), 32, emptying=folder),
        rounds=3,
    )
    later = times_as_fast(
        "NeMo's `TTSDataset`, later epochs, beside PyTorch",
        epoch_of(lambda: ours(clips), 32),
        epoch_of(lambda: Plain(clips, export / "pitch", gives_audio=True), 32),
    )
    return [first, later]


def npy_pipeline(dump, batch_size, *, cached, fixed=(None, None)):
    """Load two files for each item, build its guided attention, shuffle and pad, in tf.data."""
    ids = sorted(map(str, dump.rglob("*-ids.npy")))
    mels = [path.replace("/ids/", "/norm-feats/").replace("-ids.", "-norm-feats.") for path in ids]

    def item(ids_file, mel_file):
        tokens = tf.ensure_shape(tf.numpy_function(np.load, [ids_file], tf.int32), [None])
        mel = tf.ensure_shape(tf.numpy_function(np.load, [mel_file], tf.float32), [None, 80])
        length, frames = tf.shape(tokens)[0], tf.shape(mel)[0]
        gap = tf.range(frames) / frames - (tf.range(length) / length)[:, None]
        attention = 1 - tf.exp(-(tf.cast(gap, tf.float32) ** 2) / (2 * 0.2**2))
        return ids_file, tokens, length, 0, mel, frames, frames, attention

    items = tf.data.Dataset.from_tensor_slices((ids, mels))
    if cached:
        items = items.map(item, tf.data.AUTOTUNE).cache().shuffle(len(ids))
    else:
        items = items.shuffle(len(ids)).map(item, tf.data.AUTOTUNE)
    shapes = ([], fixed[:1], [], [], [fixed[1], 80], [], [], fixed)
    pads = ("", 0, 0, 0, 0.0, 0, 0, -1.0)
    return items.padded_batch(batch_size, shapes, pads, True).prefetch(tf.data.AUTOTUNE)


def tacotron_rows(folder, work):
    """Its configuration caches, and has batches of 32 in one shape. Validation's shapes vary."""
    store, dump = voxmill.prepare(folder, work / "tacotron2.store", "tacotron2"), work / "dump"
    voxmill.export(store, dump, "tensorflow-tts")
    fixed = CharactorMelDataset("ljspeech", dump, use_fixed_shapes=True)
    shapes = {"fixed": (fixed.max_char_length, fixed.max_mel_length)}

    def row(name, ours, theirs, **options):
        epochs = (lambda made=made: exhaust(made()) for made in (ours, theirs))
        return times_as_fast(f"`CharactorMelDataset`, {name}, beside tf.data", *epochs, **options)

    def later(name, ours, theirs, **options):
        return row(name, lambda: ours, lambda: theirs, rounds=9, **options)

    return [
        row(
            "a first epoch",
            lambda: fixed.create(True, 32, True),
            lambda: npy_pipeline(dump, 32, cached=True, **shapes),
        ),
        later(
            "cached", fixed.create(True, 32, True), npy_pipeline(dump, 32, cached=True, **shapes)
        ),
        later(
            "cached, in varying shapes",
            CharactorMelDataset("ljspeech", dump).create(True, 32, True),
            npy_pipeline(dump, 32, cached=True),
        ),
        later(
            "cached, in batches of 8",
            fixed.create(True, 8, True),
            npy_pipeline(dump, 8, cached=True, **shapes),
        ),
        later(
            "uncached, from a store",
            CharactorMelDataset("ljspeech", store).create(False, 32, True),
            npy_pipeline(dump, 32, cached=False),
            target="5 times",
        ),
    ]


def main():
    warnings.filterwarnings("ignore", "This DataLoader will create")
    args = arguments(__doc__, hours=0.5)
    folder, work = corpus(args, args.hours), args.work / "drop-ins"
    shutil.rmtree(work, ignore_errors=True)
    store, export = voxmill.prepare(folder, work / "fastpitch.store", "fastpitch"), work / "export"
    voxmill.export(store, export, "fastpitch")
    clips = [(folder / f"wavs/{row['id']}.wav", row["text"]) for row in store]
    rows = [*fastpitch_rows(clips, export, work), *nemo_rows(clips, export, work)]
    rows += tacotron_rows(folder, work)
    shutil.rmtree(work)
    report(rows, "librosa", "torch", *packages_distributions()["tensorflow"][:1])


if __name__ == "__main__":
    main()
