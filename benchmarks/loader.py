"""Shuffled batches of 32 beside PyTorch datasets, Lhotse, Grain and a bare copy, in CPU time."""

import itertools
import shutil
import statistics
import warnings

import grain
import lhotse
import numpy as np
import torch
from array_record.python.array_record_module import ArrayRecordWriter
from torch.nn.utils.rnn import pad_sequence

import voxmill
from harness import RATE, arguments, corpus, cpu_seconds, report
from peers import exact_prior, interpolated_prior

BATCH, ROUNDS = 32, 7
torch.set_num_threads(1)


class Files(torch.utils.data.Dataset):
    """One .npy file for each clip and field, and priors from SciPy."""

    def __init__(self, folder, ids, fields, prior=None):
        self.folder, self.ids, self.fields, self.prior = folder, ids, fields, prior

    def __len__(self):
        return len(self.ids)

    def __getitem__(self, index):
        item = {
            name: np.load(f"{self.folder}/{self.ids[index]}.{name}.npy") for name in self.fields
        }
        if self.prior:
            item["pitch"] = np.where(item["pitch"] > 0, (item["pitch"] - 214.7) / 65.7, 0)
            item["prior"] = self.prior(len(item["mel"]), len(item["tokens"]))
        return {name: torch.from_numpy(values) for name, values in item.items()}


def collate(items):
    batch = {n: pad_sequence([i[n] for i in items], True) for n in items[0] if n != "prior"}
    batch["mel_lengths"] = torch.tensor([len(item["mel"]) for item in items])
    if "prior" in items[0]:
        batch["prior"] = torch.zeros(len(items), batch["mel"].shape[1], batch["tokens"].shape[1])
        for padded, item in zip(batch["prior"], items, strict=True):
            padded[: len(item["mel"]), : len(item["tokens"])] = item["prior"]
    return batch


def lhotse_batches(store, folder):
    """Lhotse's bucketing sampler and collation, over uncompressed NumPy files."""
    cuts = []
    for row in store:
        name, frames = row["id"], row["mel_length"]
        seconds = frames * 256 / RATE
        features = lhotse.Features(
            "mel",
            frames,
            80,
            256 / RATE,
            RATE,
            0,
            seconds,
            "numpy_files",
            str(folder),
            f"{name}.mel.npy",
        )
        cuts.append(lhotse.MonoCut(name, 0, seconds, 0, features=features))
    sampler = lhotse.dataset.DynamicBucketingSampler(
        lhotse.CutSet(cuts), max_cuts=BATCH, shuffle=True
    )
    read = lhotse.dataset.PrecomputedFeatures()
    return lambda: (read(batch) for batch in sampler)


def grain_batches(store, folder, threads):
    """Grain over its own ArrayRecord, uncompressed and with a group for each row."""
    path = folder / "mels.array_record"
    if not path.exists():
        writer = ArrayRecordWriter(str(path), "group_size:1,uncompressed")
        for row in store:
            writer.write(row["mel"].tobytes())
        writer.close()

    def padded(records):
        mels = [np.frombuffer(record, np.float32).reshape(-1, 80) for record in records]
        return stacked(mels), np.array([len(mel) for mel in mels])

    rows = grain.MapDataset.source(grain.sources.ArrayRecordDataSource(str(path))).shuffle(seed=0)
    options = grain.ReadOptions(num_threads=threads, prefetch_buffer_size=2 * threads)
    return rows.batch(BATCH, batch_fn=padded).to_iter_dataset(options).__iter__


def stacked(mels):
    out = np.empty((len(mels), max(map(len, mels)), 80), np.float32)
    for row, values in zip(out, mels, strict=True):
        row[: len(values)] = values
        row[len(values) :] = 0
    return out


def bare_copies(store):
    """Copy the Loader's own batches from arrays in memory, and do nothing else."""
    mels = [np.array(row["mel"]) for row in store]
    batches = [[mels[i] for i in rows] for rows in voxmill.Loader(store, BATCH).batch_sampler]
    return lambda: map(stacked, batches)


def costs(rounds, **epochs):
    """Return each one's median CPU seconds per batch. They take turns, after one epoch each."""
    spent = {name: [] for name in epochs}
    for _ in range(rounds + 1):
        for name, epoch in epochs.items():
            batches = []
            seconds = cpu_seconds(lambda e=epoch, b=batches: b.extend(None for _ in e()))
            spent[name].append(seconds / len(batches))
    return {name: statistics.median(each[1:]) for name, each in spent.items()}


def padding(store):
    """Return the padded share of an epoch of 13,100 lengths like the store's."""
    loader = voxmill.Loader(voxmill.mix([store], size=13_100), BATCH, fields=["pitch"])
    cells = np.array([(batch["pitch_lengths"].sum(), batch["pitch"].size) for batch in loader])
    return 1 - cells[:, 0].sum() / cells[:, 1].sum()


def main():
    warnings.simplefilter("ignore")
    args = arguments(__doc__, hours=4.0)
    source, path, folder = corpus(args, args.hours), args.work / "loader.store", args.work / "npy"
    store = voxmill.prepare(source, path, "fastpitch")
    exact = voxmill.prepare(
        source, path, voxmill.recipe("fastpitch", {"features.prior.form": "exact"})
    )
    fields, ids = ("tokens", "mel", "pitch", "energy"), list(store.ids)
    folder.mkdir(exist_ok=True)
    for row, name in itertools.product(store, fields):
        np.save(folder / f"{row['id']}.{name}.npy", row[name])

    def torch_loader(*settings, batches=None):
        dataset = Files(folder, ids, *settings)
        loader = torch.utils.data.DataLoader(dataset, BATCH, shuffle=True, collate_fn=collate)
        return lambda: itertools.islice(loader, batches)

    def mels(store):
        return voxmill.Loader(store, BATCH, fields=["mel"], framework="torch").__iter__

    unread = [mels(voxmill.open(path)) for _ in range(ROUNDS + 1)]  # whose rows are not yet checked
    mel = costs(
        ROUNDS,
        first=lambda: unread.pop()(),
        ours=mels(store),
        grain=grain_batches(store, folder, threads=0),
        grain_threads=grain_batches(store, folder, threads=2),
        files=torch_loader(["mel"]),
        lhotse=lhotse_batches(store, folder),
        bare=bare_copies(store),
    )
    full = costs(
        3,
        ours=voxmill.Loader(store, BATCH, framework="torch").__iter__,
        scipy=torch_loader(fields, interpolated_prior),
        ours_exact=voxmill.Loader(exact, BATCH, framework="torch").__iter__,
        scipy_exact=torch_loader(fields, exact_prior, batches=4),
    )

    def ratio(slow, fast):
        return f"{slow / fast:.1f} times ({fast * 1e3:.2f} ms a batch; {slow * 1e3:.2f} ms)"

    rows = [
        (
            "Mels in later epochs, beside a PyTorch dataset of `.npy` files",
            ratio(mel["files"], mel["ours"]),
            "3 times",
        ),
        *(
            (f"Mels in {epoch}, beside {peer}", ratio(cost, mel[ours]), target)
            for epoch, ours in (("a first, checked epoch", "first"), ("later epochs", "ours"))
            for peer, cost, target in (
                ("Lhotse", mel["lhotse"], "10 times"),
                ("Grain", min(mel["grain"], mel["grain_threads"]), "3 times"),
            )
        ),
        (
            "A later epoch's cost over that of a bare copy",
            f"{mel['ours'] / mel['bare']:.2f}",
            "at most 1.5",
        ),
        (
            "FastPitch batches, beside SciPy's priors from cached tables",
            ratio(full["scipy"], full["ours"]),
            "20 times",
        ),
        (
            "FastPitch batches, beside SciPy's exact priors",
            ratio(full["scipy_exact"], full["ours_exact"]),
            "20 times",
        ),
        ("Padding, on 13,100 lengths like LJ Speech's", f"{padding(store):.1%}", "under 3%"),
    ]
    shutil.rmtree(folder)
    report(rows, "torch", "lhotse", "grain", "scipy")


if __name__ == "__main__":
    main()
