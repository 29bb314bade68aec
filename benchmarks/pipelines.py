"""The replacements for NeMo's script and TensorFlowTTS's dataset, beside the usual ways."""

import json
import shutil
import sys
import time
from importlib.metadata import packages_distributions

import numpy as np
import soundfile
import tensorflow as tf
import torch

import peers
import voxmill
from harness import DEMO_CORPUS, RATE, arguments, corpus, cpu_seconds, report, run_command
from voxmill.compat.tensorflow_tts import CharactorMelDataset

BATCH = 32


def nemo_script(folder, work):
    """Return the script's CPU time, wall time and most private memory, from an empty folder."""
    manifest, saved = work / "manifest.json", work / "sup_data"
    entries = (
        {"audio_filepath": str(path), "text": "", "duration": soundfile.info(path).duration}
        for path in sorted((folder / "wavs").iterdir())
    )
    manifest.write_text("".join(f"{json.dumps(entry)}\n" for entry in entries))
    settings = (f"manifest_filepath={manifest}", f"sup_data_path={saved}")
    figures = run_command(sys.executable, "-m", "voxmill.compat.nemo", *settings)
    shutil.rmtree(saved)
    return figures


def nemo_loop(folder, work):
    """Return the seconds of audio that librosa tracks and PyTorch saves in a CPU second."""

    def track(path):
        pitch = np.nan_to_num(peers.pitch(soundfile.read(path, dtype="float32")[0]))
        torch.save(torch.from_numpy(pitch).float(), work / "pitch.pt")

    first, *paths = sorted((folder / "wavs").iterdir())[:13]
    track(first)
    spent = cpu_seconds(lambda: [track(path) for path in paths])
    return sum(soundfile.info(path).frames for path in paths) / RATE / spent


def npy_pipeline(dump):
    """Load two files for each item, build its guided attention, shuffle and pad, in tf.data."""
    ids = sorted(map(str, dump.rglob("*-ids.npy")))
    mels = [path.replace("/ids/", "/norm-feats/").replace("-ids.", "-norm-feats.") for path in ids]

    def item(ids_file, mel_file):
        tokens = tf.ensure_shape(tf.numpy_function(np.load, [ids_file], tf.int32), [None])
        mel = tf.ensure_shape(tf.numpy_function(np.load, [mel_file], tf.float32), [None, 80])
        length, frames = tf.shape(tokens)[0], tf.shape(mel)[0]
        gap = tf.range(frames) / frames - (tf.range(length) / length)[:, None]
        attention = 1 - tf.exp(-(tf.cast(gap, tf.float32) ** 2) / (2 * 0.2**2))
        return {"ids": tokens, "length": length, "mel": mel, "frames": frames, "g": attention}

    files = tf.data.Dataset.from_tensor_slices((ids, mels)).shuffle(len(ids))
    pads = {"ids": 0, "length": 0, "mel": 0.0, "frames": 0, "g": -1.0}
    batches = files.map(item, tf.data.AUTOTUNE).padded_batch(BATCH, None, pads, True)
    return batches.prefetch(tf.data.AUTOTUNE)


def utterance_rates(*datasets, rounds=5):
    """Return each one's median utterances a second, of wall time. They take turns."""
    rates = []
    for dataset in datasets * (rounds + 1):
        start = time.perf_counter()
        rates.append(BATCH * sum(1 for _ in dataset) / (time.perf_counter() - start))
    return np.median(np.reshape(rates, (-1, len(datasets)))[1:], axis=0)


def main():
    args = arguments(__doc__, hours=4.0, long_hours=40.0)
    folder, dump = corpus(args, args.hours), args.work / "dump"
    nemo_script(DEMO_CORPUS, args.work)  # it may compile
    cpu, wall, memory = nemo_script(folder, args.work)
    peer = nemo_loop(folder, args.work)
    memories = f"{memory / 1e6:.0f} MB for {args.hours:g} hours"
    if args.long_hours:
        memory = nemo_script(corpus(args, args.long_hours), args.work)[2]
        memories += f"; {memory / 1e6:.0f} MB for {args.long_hours:g}"

    store = voxmill.prepare(folder, args.work / "tacotron2.store", "tacotron2")
    shutil.rmtree(dump, ignore_errors=True)
    voxmill.export(store, dump, "tensorflow-tts")
    dataset = CharactorMelDataset("ljspeech", store).create(batch_size=BATCH, is_shuffle=True)
    ours, theirs = utterance_rates(dataset, npy_pipeline(dump))
    shutil.rmtree(dump)
    rows = [
        (
            f"NeMo's script, {args.hours:g} hours, beside a librosa loop, in CPU time",
            f"{args.hours * 3600 / cpu / peer:,.0f} times ({wall:.1f} s of wall time)",
            "150 times",
        ),
        ("Its private memory", memories, "none for each frame"),
        (
            "`CharactorMelDataset`, uncached, beside tf.data over `.npy` files",
            f"{ours / theirs:.1f} times ({ours:,.0f} utterances a second; {theirs:,.0f})",
            "5 times",
        ),
    ]
    report(rows, "librosa", "torch", *packages_distributions()["tensorflow"][:1])


if __name__ == "__main__":
    main()
