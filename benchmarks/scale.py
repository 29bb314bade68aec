"""Opening, starting, resuming and memory with 10 million utterances, beside Lhotse at 1 million.

The large store is a small one whose index is repeated under new ids, so its rows share their
features. Each measurement runs in a process of its own, with the files in the page cache.
"""

import itertools
import json
import multiprocessing
import shutil
import time
import warnings

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import voxmill
from harness import arguments, corpus, private_bytes, report
from voxmill._store.arrow_files import write_table
from voxmill._store.manifest import TABLES
from voxmill._store.store import view_of
from voxmill._store.writer import open_writer

SECONDS = 200  # in a batch
SHARES = (0.01, 0.9)


def build_store(args, path):
    shutil.rmtree(path, ignore_errors=True)
    small = voxmill.recipe("fastpitch", {"features.mel.bins": 1, "features.pitch": None})
    snapshot = view_of(voxmill.prepare(corpus(args, 4), path, small)).snapshot
    picks = np.random.default_rng(0).integers(snapshot.manifest.utterances, size=args.rows)
    index = snapshot.table("index").drop_columns(["text", "raw_text", "audio_file"]).take(picks)
    index = index.set_column(0, "id", pc.cast(pa.array(np.arange(args.rows)), pa.large_string()))
    tables = {"index": index, "locations": snapshot.table("locations").take(picks)}
    files = snapshot.manifest.tables | {n: write_table(path / TABLES, t) for n, t in tables.items()}
    with open_writer(path) as held:
        held.commit(msgspec.structs.replace(snapshot.manifest, tables=files, utterances=args.rows))
    return index["seconds"][: args.lhotse_rows].to_pylist()


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def measure_ours(path, epochs):
    def loader():
        return voxmill.Loader(store, max_seconds=SECONDS, fields=["mel"])

    open_store, _ = voxmill.open, voxmill.Loader  # imports are not counted, here or for Lhotse
    before = private_bytes()
    opening, store = timed(lambda: open_store(path))
    first, _ = timed(lambda: next(iter(loader())))
    running, memory = loader(), []
    for epoch in range(epochs):  # all that an epoch allocates is there by its first batch
        running.set_epoch(epoch)
        for step, _ in enumerate(itertools.islice(running, 2000)):
            if step == 1999:
                memory.append((private_bytes() - before) / len(store))
    resumes = []
    for share in SHARES:
        running.set_epoch(0)
        for _ in itertools.islice(running.batch_sampler, int(share * len(running))):
            pass
        state = json.dumps(running.state_dict())

        def resume(state=state):
            resumed = loader()
            resumed.load_state_dict(json.loads(state))
            return next(iter(resumed))

        resumes.append(min(timed(resume)[0] for _ in range(3)))
    return opening, first, resumes, memory


def write_cuts(path, durations):
    with path.open("w") as file:
        for number, seconds in enumerate(durations):
            cut = {"id": str(number), "start": 0, "duration": seconds, "channel": 0}
            print(json.dumps(cut | {"supervisions": [], "type": "MonoCut"}), file=file)


def measure_lhotse(path, rows):
    import lhotse

    def sampler():
        return lhotse.dataset.DynamicBucketingSampler(cuts, max_duration=SECONDS, shuffle=True)

    warnings.simplefilter("ignore")
    _ = lhotse.dataset
    before = private_bytes()
    opening, cuts = timed(lambda: lhotse.CutSet.from_jsonl_lazy(path))
    first, _ = timed(lambda: next(iter(sampler())))
    running, seen, resumes = sampler(), 0, []
    batches = iter(running)
    for share in SHARES:
        while seen < share * rows:
            seen += len(next(batches))

        def resume():
            resumed = sampler()
            resumed.load_state_dict(running.state_dict())
            return next(iter(resumed))

        resumes.append(timed(resume)[0])
    return opening, first, resumes, [(private_bytes() - before) / rows]


def in_new_process(function, *values):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, values)


def main():
    args = arguments(__doc__, rows=10_000_000, lhotse_rows=1_000_000, epochs=20)
    path, cuts = args.work / "scale.store", args.work / "cuts.jsonl"
    write_cuts(cuts, build_store(args, path))
    ours = in_new_process(measure_ours, path, args.epochs)
    theirs = in_new_process(measure_lhotse, cuts, args.lhotse_rows)

    def both(pick):
        return f"{pick(ours):.2f} s; Lhotse {pick(theirs):.2f} s"

    memory = f"{ours[3][0]:.1f} in the first epoch, at most {max(ours[3]):.1f} in {args.epochs}"
    rows = [
        ("Opening", both(lambda found: found[0]), "1 s"),
        ("A first batch", both(lambda found: found[1]), "5 s"),
        ("Resuming at 1%", both(lambda found: found[2][0]), ""),
        ("Resuming at 90%", both(lambda found: found[2][1]), "as at 1%"),
        (
            "Private bytes for each utterance",
            f"{memory}; Lhotse {theirs[3][0]:.1f}",
            "64, and flat",
        ),
    ]
    shutil.rmtree(path)
    report(rows, "lhotse")


if __name__ == "__main__":
    main()
