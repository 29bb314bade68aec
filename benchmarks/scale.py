"""A first batch, a resume and their memory with 100 million utterances, beside Lhotse at 100,000.

The large store is a small one whose rows are repeated under new ids, so they share their features.
It takes about 8 GB. Each measurement runs in a process of its own, with the files in the page
cache, and counts from before the store is opened.
"""

import itertools
import json
import multiprocessing
import shutil
import threading
import time
import warnings

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import voxmill
from harness import arguments, corpus, private_bytes, report
from voxmill._store.arrow_files import write_table
from voxmill._store.manifest import INDEX, LOCATIONS, SHARDS, TABLES, TableFile
from voxmill._store.store import view_of
from voxmill._store.table_writer import BLOCK_ROWS, write_lengths, write_locations
from voxmill._store.writer import open_writer

SECONDS = 200  # in a batch
SHARE = 0.9  # of an epoch, after which it is resumed
KINDS_OF_BLOCK = 61  # which differ in their rows; the rest differ only in their ids
RECIPE = {
    "features.mel.bins": 1,
    "features.live": {"kind": "spectrogram", "stored": False},
}
ON_8 = {"rank": 3, "world_size": 8}
CASES = {
    "`batch_size=32`": {"batch_size": 32},
    "`batch_size=24`, with `drop_last`, on 8 ranks": {"batch_size": 24, "drop_last": True, **ON_8},
    "`max_seconds`": {"max_seconds": SECONDS},
    "`max_seconds`, on 8 ranks": {"max_seconds": SECONDS, **ON_8},
    "`max_frames`, with mels on the fly, on 8 ranks": {
        "max_frames": {"live": 17_000},
        "fields": ["live"],
        **ON_8,
    },
    "`max_seconds`, with `shuffle=False`": {"max_seconds": SECONDS, "shuffle": False},
}


def build_store(args, path):
    shutil.rmtree(path, ignore_errors=True)
    recipe = voxmill.recipe("hifigan", RECIPE)
    snapshot = view_of(voxmill.prepare(corpus(args, 1), path, recipe, progress=False)).snapshot
    small = snapshot.table(INDEX)
    small = small.drop_columns({"text", "raw_text", "audio_file"} & set(small.column_names))
    random, kinds, files = np.random.default_rng(0), {}, {INDEX: [], LOCATIONS: [], SHARDS: []}
    for number, start in enumerate(range(0, args.rows, BLOCK_ROWS)):
        count = min(BLOCK_ROWS, args.rows - start)
        if (kind := (number % KINDS_OF_BLOCK, count)) not in kinds:
            picks = random.integers(len(small), size=count)
            index, locations = small.take(picks), snapshot.table(LOCATIONS).take(picks)
            # A real corpus has nearly every length in samples, which makes planning slower.
            samples = pc.add(index["samples"], random.integers(1000, size=count))
            index = index.set_column(index.column_names.index("samples"), "samples", samples)
            kinds[kind] = index, write_locations(path, locations, snapshot.table(SHARDS), 0, count)
        index, others = kinds[kind]
        ids = pc.cast(pa.array(np.arange(start, start + count)), pa.large_string())
        file = write_table(path / TABLES, index.set_column(0, "id", ids))
        for name, each in {INDEX: TableFile(file.name, file.size, count), **others}.items():
            files[name].append(each)
    tables = snapshot.manifest.tables | files | write_lengths(path, files[INDEX])
    with open_writer(path) as held:
        held.commit(msgspec.structs.replace(snapshot.manifest, tables=tables, utterances=args.rows))
    return random.choice(np.asarray(small["seconds"]), args.lhotse_rows).tolist()


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def measure_ours(path, options, state=None):
    """Return the time to a first batch, the process's most private memory, and a later state."""
    open_store, make_loader = voxmill.open, voxmill.Loader  # imports are not counted
    memory, done = [], threading.Event()

    def watch():
        while not done.wait(0.01):
            memory.append(private_bytes())

    def start():
        loader = make_loader(open_store(path), **{"fields": ["mel"], "crop": False, **options})
        if state:
            loader.load_state_dict(state)
        batches = iter(loader)
        next(batches)
        return loader, batches

    threading.Thread(target=watch, daemon=True).start()
    seconds, (loader, batches) = timed(start)
    for _ in itertools.islice(batches, 10):
        pass
    done.set()
    batches.close()
    loader._sampler.skip_to(0, int(SHARE * len(loader)))  # to spare millions of steps
    return seconds, max(memory), json.loads(json.dumps(loader.state_dict()))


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
    first, cuts = timed(lambda: lhotse.CutSet.from_jsonl_lazy(path))
    first += timed(lambda: next(iter(sampler())))[0]
    running, seen = sampler(), 0
    batches = iter(running)
    while seen < SHARE * rows:
        seen += len(next(batches))

    def resume():
        resumed = sampler()
        resumed.load_state_dict(running.state_dict())
        return next(iter(resumed))

    return first, timed(resume)[0]


def in_new_process(function, *values):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, values)


def main():
    args = arguments(__doc__, rows=100_000_000, lhotse_rows=100_000)
    path, cuts, rows = args.work / "scale.store", args.work / "cuts.jsonl", []
    try:
        write_cuts(cuts, build_store(args, path))
        for options in list(CASES.values())[-2:]:  # which compile every kernel
            in_new_process(measure_ours, path, options)
        for name, options in CASES.items():
            first, memory, state = in_new_process(measure_ours, path, options)
            resume, again, _ = in_new_process(measure_ours, path, options, state)
            found = f"{first:.2f} s; resuming {resume:.2f} s; {max(memory, again) / 1e9:.2f} GB"
            rows.append((f"A first batch with {name}", found, "3 s and 1 GB"))
    finally:
        shutil.rmtree(path, ignore_errors=True)
    first, resume = in_new_process(measure_lhotse, cuts, args.lhotse_rows)
    found = f"{first:.2f} s; resuming {resume:.2f} s"
    rows.append((f"Lhotse's first batch, of {args.lhotse_rows:,} cuts", found, ""))
    report(rows, "lhotse")


if __name__ == "__main__":
    main()
