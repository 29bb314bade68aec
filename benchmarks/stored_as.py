"""`link` beside Lhotse over Shar, `packed` beside lilcom, and crops of kept audio, in CPU time."""

import shutil
import statistics
import warnings

import lhotse
import lilcom
import numpy as np
import torch
from lhotse.dataset import DynamicBucketingSampler, OnTheFlyFeatures

import voxmill
from harness import RATE, arguments, corpus, cpu_seconds, report

BATCH, SHARD = 32, 64
torch.set_num_threads(1)
# Lhotse's filter bank, in its precision, at the corpus's own rate so that neither side resamples.
FBANK = {"audio.rate": RATE, "features.mel.fft": 1024, "features.mel.framing": "unsnipped"}
FBANK["features.mel.precision"] = "float32"


def costs(rounds, **epochs):
    """Return each one's median CPU seconds for an epoch. They take turns, after one epoch each."""
    spent = {name: [] for name in epochs}
    for _ in range(rounds + 1):
        for name, epoch in epochs.items():
            spent[name].append(cpu_seconds(lambda e=epoch: sum(1 for _ in e())))
    return {name: statistics.median(each[1:]) for name, each in spent.items()}


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def prepare(source, folder, name, changes):
    shutil.rmtree(folder, ignore_errors=True)
    return voxmill.prepare(source, folder, voxmill.recipe(name, changes), progress=False)


def write_shar(source, folder):
    """Write a corpus as Lhotse's own tar files of FLAC."""
    cuts = []
    for line in (source / "metadata.csv").read_text("utf-8").splitlines():
        name, text, _ = line.split("|")
        cut = lhotse.Recording.from_file(source / "wavs" / f"{name}.wav").to_cut()
        cut.supervisions = [lhotse.SupervisionSegment(name, name, 0, cut.duration, text=text)]
        cuts.append(cut)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    lhotse.CutSet(cuts).to_shar(folder, {"recording": "flac"}, shard_size=SHARD)


def links(source, work, rounds):
    """Both read the same shards. Lhotse shuffles shards and a buffer, and voxmill all rows."""
    write_shar(source, shar := work / "shar")
    changes = {"features.audio.kind": "audio", "features.audio.enabled": False}
    changes |= {"features.audio.stored_as": "link", "features.mel.stored": False}
    store = prepare(shar, work / "linked", "kaldi-fbank", FBANK | changes)
    loader = voxmill.Loader(store, BATCH, fields=["mel"])
    extract = OnTheFlyFeatures(lhotse.Fbank(lhotse.FbankConfig(sampling_rate=RATE)))

    def theirs():
        cuts = lhotse.CutSet.from_shar(in_dir=shar, shuffle_shards=True)
        return map(extract, DynamicBucketingSampler(cuts, max_cuts=BATCH, shuffle=True))

    frames = sum(int(batch["mel_lengths"].sum()) for batch in loader)
    assert abs(sum(int(lengths.sum()) for _, lengths in theirs()) / frames - 1) < 0.01
    spent = costs(rounds, ours=lambda: loader, theirs=theirs)
    seconds = sum(store.table["seconds"].to_pylist())
    speeds = f"{seconds / spent['ours']:,.0f} s of audio a second; {seconds / spent['theirs']:,.0f}"
    work = "`link` over FLAC shards with filter banks on the fly, beside Lhotse over Shar"
    yield work, f"{spent['theirs'] / spent['ours']:.1f} times ({speeds})", "3 times"
    yield "That store's size", f"{size_of(store.path) / size_of(shar):.2%} of the shards'", ""


def packed(source, work, rounds):
    """lilcom's rows are already in memory, and are only padded, as the Loader's own batches."""
    plain = prepare(source, work / "plain-fbank", "kaldi-fbank", FBANK)
    changes = FBANK | {"features.mel.stored_as": "packed"}
    store = prepare(source, work / "packed", "kaldi-fbank", changes)
    rows = [lilcom.compress(row["mel"].copy(), tick_power=-5) for row in plain]
    errors = [
        (abs(row["mel"] - exact["mel"]).max(), abs(lilcom.decompress(data) - exact["mel"]).max())
        for row, data, exact in zip(store, rows, plain, strict=True)
    ]
    own_error, peer_error = np.max(errors, axis=0)
    loader = voxmill.Loader(store, BATCH, fields=["mel"])
    batches = [batch["index"] for batch in loader]

    def theirs():
        for batch in batches:
            arrays = [lilcom.decompress(rows[at]) for at in batch]
            out = np.zeros((len(arrays), max(map(len, arrays)), 80), np.float32)
            for padded, values in zip(out, arrays, strict=True):
                padded[: len(values)] = values
            yield out

    values = 80 * sum(store.table["mel_length"].to_pylist())
    own, peer = 8 * size_of(store.path / "features") / values, 8 * sum(map(len, rows)) / values
    sizes = f"{own:.1f} bits a value, within {own_error:.4f}; {peer:.1f}, within {peer_error:.4f}"
    yield (
        "The size of `packed` filter banks, beside lilcom",
        f"{own / peer:.2f} ({sizes})",
        "at most 1",
    )
    spent = costs(rounds, ours=lambda: loader, theirs=theirs)
    each = "; ".join(f"{seconds / len(batches) * 1e3:.1f} ms" for seconds in spent.values())
    figure = f"{spent['theirs'] / spent['ours']:.1f} times ({each})"
    yield f"Loading {BATCH} of them, beside lilcom", figure, "3 times"


def crops(source, work, rounds):
    """HiFi-GAN's batches, with the audio kept each way."""
    cases = {
        "`plain`": (source, "plain"),
        "the default, from WAV files": (source, "auto"),
        "the default, from FLAC": (work / "shar", "auto"),
    }
    loaders = {}
    for number, (name, (clips, stored_as)) in enumerate(cases.items()):
        changes = {"features.audio.stored_as": stored_as}
        loaders[name] = voxmill.Loader(
            prepare(clips, work / f"crops{number}", "hifigan", changes), 16
        )
    spent = costs(rounds, **{name: lambda e=each: e for name, each in loaders.items()})
    for name, loader in loaders.items():
        yield (
            f"16 of a vocoder's crops, with {name}",
            f"{spent[name] / len(loader) * 1e3:.2f} ms",
            "",
        )


def main():
    args = arguments(__doc__, hours=0.5, rounds=3)
    warnings.simplefilter("ignore")
    source, work = corpus(args, args.hours), args.work / "stored_as"
    work.mkdir(exist_ok=True)
    rows = [row for each in (links, packed, crops) for row in each(source, work, args.rounds)]
    report(rows, "lhotse", "lilcom", "torch")


if __name__ == "__main__":
    main()
