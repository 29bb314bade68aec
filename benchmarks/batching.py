"""How alike a step's batches are on 8 ranks, and how full packs are, on LJ Speech's lengths."""

import tempfile
import warnings
from pathlib import Path

import lhotse
import numpy as np
import soundfile
from lhotse.testing.dummies import dummy_cut

import voxmill
from harness import arguments, report

ROWS, RANKS, RATE = 13_100, 8, 8000
CODECS = {"codes_50": 50, "codes_75": 75}  # steps in a second


@voxmill.feature(shape=(None,), dtype="int32")
def codes_50(samples):
    return np.ones(-(-len(samples) * 50 // RATE), np.int32)


@voxmill.feature(shape=(None,), dtype="int32")
def codes_75(samples):
    return np.ones(-(-len(samples) * 75 // RATE), np.int32)


def make_store(folder):
    """Prepare stretches of one noise, since only their lengths matter."""
    random = np.random.default_rng(0)
    soundfile.write(folder / "noise.wav", random.normal(0, 0.1, 11 * RATE), RATE)
    seconds = 1.1 + 9 * random.beta(2.1, 1.35, ROWS)
    lines = [f"c{n},noise.wav,0,{end:.4f}\n" for n, end in enumerate(seconds)]
    (folder / "list.csv").write_text("".join(["id,audio,start,end\n", *lines]))
    settings = {"audio.rate": RATE, "features.audio": None, "features.tokens": None}
    settings |= {"features.codes_50": codes_50, "features.codes_75": codes_75}
    recipe = voxmill.recipe("audio", settings)
    return voxmill.prepare(folder / "list.csv", folder / "store", recipe, progress=False)


def spread(longest):
    """Describe the longest length of each rank's batch in each step, given as (ranks, steps)."""
    longest = np.array(longest)
    ratio = np.median(longest.max(axis=0) / longest.min(axis=0))
    follows = np.mean([np.corrcoef(run[1:], run[:-1])[0, 1] for run in longest])
    return f"{ratio:.2f} times, with a correlation of {follows:+.2f}"


def lhotse_lengths(store, rank):
    seconds = store.table["seconds"].to_pylist()
    cuts = lhotse.CutSet.from_cuts(dummy_cut(n, duration=each) for n, each in enumerate(seconds))
    options = {"max_duration": 200, "num_buckets": 30, "shuffle": True, "drop_last": True}
    sampler = lhotse.dataset.DynamicBucketingSampler(cuts, rank=rank, world_size=RANKS, **options)
    return [max(cut.duration for cut in batch) for batch in sampler]


def step_rows(store):
    for name, limit in {
        "`batch_size=32`": {"batch_size": 32},
        "`max_seconds=200`": {"max_seconds": 200},
    }.items():
        options = {"fields": ["codes_50"], "world_size": RANKS, **limit}
        loaders = [voxmill.Loader(store, rank=rank, **options) for rank in range(RANKS)]
        found = spread([[batch["codes_50"].shape[1] for batch in each] for each in loaders])
        yield f"Lengths within a step, {name}", found, "under 1.3 times"
    found = spread([lhotse_lengths(store, rank) for rank in range(RANKS)])
    yield "The same in Lhotse's 30 synchronised buckets", found, ""


def padding(store, field, width, shuffle):
    options = {"max_tokens": {field: 8 * width}, "fields": [field], "shuffle": shuffle}
    batches = [batch[field] for batch in voxmill.Loader(store, 8, pack=True, **options)]
    return 1 - sum(each.sum() for each in batches) / sum(each.size for each in batches)


def least_padding(lengths, width):
    """Bound any packing, as Martello and Toth do: no two rows over half the width share a pack."""
    long, short = lengths[lengths > width / 2], lengths[lengths <= width / 2]
    extra = (short[short >= n].sum() - (width - long[width - long >= n]).sum() for n in set(short))
    packs = len(long) + max(0, -(-max(extra) // width))
    return 1 - lengths.sum() / (packs * width)


def pack_rows(store):
    for field, width in [("codes_50", 1024), ("codes_75", 1024), ("codes_75", 4096)]:
        found, in_order = (padding(store, field, width, shuffle) for shuffle in (True, False))
        least = least_padding(store.table[f"{field}_length"].to_numpy(), width)
        work = f"Padding in packs of {width:,}, at {CODECS[field]} codes a second"
        figures = f"{found:.1%} (the least possible {least:.1%}; in the order given {in_order:.1%})"
        yield work, figures, "under 2%"


def main():
    warnings.filterwarnings("ignore", "You are using DynamicBucketingSampler")
    with tempfile.TemporaryDirectory(dir=arguments(__doc__).work) as folder:
        store = make_store(Path(folder))
        report([*step_rows(store), *pack_rows(store)], "lhotse")


if __name__ == "__main__":
    main()
