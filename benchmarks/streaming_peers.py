"""The peers of `streaming.py`, which runs this in their environment, with default settings."""

import json
import shutil
import statistics
import sys
import time
import types
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

BATCH = 32
# MosaicML imports its datasets of images and text at once. They need torchvision, and are not used.
for name in ("multimodal", "text", "vision"):
    sys.modules[f"streaming.{name}"] = types.ModuleType(name)
torch.set_num_threads(1)


def write(folder):
    from litdata.streaming import Cache
    from streaming import MDSWriter

    (folder / "litdata").mkdir()
    chunks = Cache(str(folder / "litdata"), chunk_bytes="64MB")  # the size that its manual uses
    with MDSWriter(out=str(folder / "mosaic"), columns={"mel": "ndarray:float32"}) as shards:
        for number, mel in enumerate(np.load(folder / "mels.npz").values()):
            shards.write({"mel": mel})
            chunks[number] = {"mel": mel}
    chunks.done()
    chunks.merge()


def collate(items):
    mels = [torch.from_numpy(item["mel"]) for item in items]
    return pad_sequence(mels, batch_first=True), torch.tensor([len(mel) for mel in mels])


def reconnect(worker):
    """MosaicML's forked workers would share their parent's connection, and mix up its answers."""
    for stream in torch.utils.data.get_worker_info().dataset.streams:
        stream._downloader._s3_client = None


def mosaic(url, cache, workers):
    from streaming import StreamingDataset

    dataset = StreamingDataset(remote=f"{url}/mosaic", local=cache, shuffle=True, batch_size=BATCH)
    options = {"collate_fn": collate, "num_workers": workers, "worker_init_fn": reconnect}
    return torch.utils.data.DataLoader(dataset, BATCH, **options)


def litdata(url, cache, workers):
    from litdata import StreamingDataLoader, StreamingDataset
    from litdata.streaming import downloader

    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # it has no setting for a plain server
    dataset = StreamingDataset(f"{url}/litdata", cache_dir=cache, shuffle=True)
    return StreamingDataLoader(dataset, batch_size=BATCH, collate_fn=collate, num_workers=workers)


PEERS = {"mosaic": (mosaic, "mosaicml-streaming"), "litdata": (litdata, "litdata")}


def race(peer, url, folder, rounds, frames):
    """Print the peer's name, its better number of workers, and its median time with those."""
    loader, package = PEERS[peer]

    def epoch(workers):
        cache = Path(folder, f"{peer}-{time.monotonic_ns()}")
        cache.mkdir(parents=True)
        start = time.perf_counter()
        seen = sum(int(lengths.sum()) for _, lengths in loader(url, str(cache), workers))
        seconds = time.perf_counter() - start
        assert seen == int(frames), seen
        shutil.rmtree(cache)
        return seconds

    epoch(0)  # which imports the rest
    times = {n: statistics.median(epoch(n) for _ in range(int(rounds))) for n in (0, 2)}
    best = min(times, key=times.get)
    print(json.dumps([f"{package} {version(package)}", best, times[best]]))


if __name__ == "__main__":
    if sys.argv[1] == "write":
        write(Path(sys.argv[2]))
    else:
        race(*sys.argv[1:])
