"""Batches from a real S3 server on loopback: CPU, bytes, delay, and a first epoch beside two peers.

MosaicML Streaming and LitData run in the environment of `--peers`, from `streaming_peers.py`.
"""

import asyncio
import gc
import json
import multiprocessing
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from unittest.mock import patch

import numpy as np

import voxmill
from harness import arguments, corpus, cpu_seconds, report
from voxmill._store import read_ahead
from voxmill._store.store import view_of

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import servers

BATCH, RANKS, DELAY, URL = 32, 8, 0.030, "s3://bucket/store"


async def relay(port, delay, sent, pipe):
    """Pass connections on to a port, holding each request back and counting what is answered."""

    class Side(asyncio.Protocol):
        other = None

        def connection_made(self, transport):
            self.transport = transport

        def connection_lost(self, error):
            if self.other:
                self.other.transport.close()

    class Server(Side):
        def data_received(self, data):
            sent.value += len(data)
            self.other.transport.write(data)

    class Client(Side):
        def connection_made(self, transport):
            self.transport = transport
            transport.pause_reading()
            self.connecting = loop.create_task(self.connect())

        async def connect(self):
            _, self.other = await loop.create_connection(Server, servers.HOST, port)
            self.other.other = self
            self.transport.resume_reading()

        def data_received(self, data):
            loop.call_later(delay.value, self.other.transport.write, data)

    loop = asyncio.get_running_loop()
    server = await loop.create_server(Client, servers.HOST, 0, backlog=1024)
    pipe.send(server.sockets[0].getsockname()[1])
    await server.serve_forever()


def run_relay(*arguments):
    asyncio.run(relay(*arguments))


@contextmanager
def relayed(server):
    """Send this process's requests through a relay, and yield its delay and its count of bytes."""
    context = multiprocessing.get_context("spawn")
    delay, sent, (ours, theirs) = context.RawValue("d"), context.RawValue("q"), context.Pipe()
    process = context.Process(target=run_relay, args=(server.port, delay, sent, theirs))
    process.start()
    try:
        with patch.dict(os.environ, AWS_ENDPOINT_URL=f"http://{servers.HOST}:{ours.recv()}"):
            yield delay, sent
    finally:
        process.kill()
        process.join()


def never_joined():
    """In a store far larger than the look-ahead, no two rows of a round are near each other."""
    return patch.object(read_ahead, "_LONGEST_REQUEST", 0)


def run(loader, most=None):
    return sum(1 for _ in islice(loader, most))


def cpu(args, server, local):
    """The release made a request through s3fs for each row and field, a field's all at once."""
    loader, client = voxmill.Loader(voxmill.open(URL), BATCH), server.client()
    tables = view_of(local).snapshot.tables

    def as_released(batches=10):
        for batch in islice(voxmill.Loader(local, BATCH), batches):
            for name in tables.directories:
                shards, starts, sizes = tables.places(name, batch["index"])
                keys = [f"{URL}/{tables.shard(each).path}" for each in shards.tolist()]
                client.cat_ranges(keys, starts.tolist(), (starts + sizes).tolist())

    def ours():
        return cpu_seconds(lambda: run(loader)) / len(loader)

    run(loader, 3), as_released(2)
    found = []
    for _ in range(args.rounds):
        with never_joined():
            apart = ours()
        found.append((cpu_seconds(as_released) / 10, ours(), apart))
    before, *after = 1000 * np.median(found, axis=0)
    stores = f"{args.hours:g} hours", "a store far larger than the look-ahead"
    return [
        (
            f"CPU for a batch of 32 with no cache, {which}",
            f"{own / before:.0%} of s3fs's for a request a row and field "
            f"({own:.0f} ms; {before:.0f} ms)",
            "20%",
        )
        for which, own in zip(stores, after, strict=True)
    ]


def ranks(args, server, local):
    size = sum(file.stat().st_size for file in local.path.rglob("*.arrow"))
    with relayed(server) as (_, sent):
        for rank in range(RANKS):  # each on a machine of its own
            shutil.rmtree(os.environ["VOXMILL_CACHE"], ignore_errors=True)
            run(voxmill.Loader(voxmill.open(URL), BATCH, rank=rank, world_size=RANKS))
        return [("Bytes that eight ranks fetch", f"{sent.value / size:.2f} times the store", "1.2")]


def delayed(args, server, local):
    def rates(which):
        found = {0: [], DELAY: []}
        for seconds in [*found] * args.rounds:
            delay.value, start = seconds, time.perf_counter()
            found[seconds].append(run(loader) / (time.perf_counter() - start))
        near, far = map(statistics.median, found.values())
        figure = f"{far / near:.0%} ({far:.0f} batches a second; {near:.0f})"
        return f"The rate with 30 ms added to each request, {which}", figure, "80%"

    with relayed(server) as (delay, _):
        loader = voxmill.Loader(voxmill.open(URL), BATCH)
        run(loader, 3)
        rows = [rates(f"{args.hours:g} hours")]
        with never_joined():
            return [*rows, rates("a store far larger")]


def first_epoch(args, server, local):
    """Each is timed from opening its dataset, with an empty cache, to its last padded batch."""
    if not args.peers.exists():
        sys.exit(f"{args.peers} is missing. Run `make .venv-streaming/ready`, or give --peers.")
    cache = Path(os.environ["VOXMILL_CACHE"])
    folder = args.work / f"streaming-peers-{view_of(local).identity}"
    environment = os.environ | {
        "S3_ENDPOINT_URL": os.environ["AWS_ENDPOINT_URL"],
        "LITDATA_DISABLE_VERSION_CHECK": "1",
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
    }

    def peers(*arguments):
        script = Path(__file__).with_name("streaming_peers.py")
        command = [args.peers, "-I", script, *map(str, arguments)]  # or this file hides MosaicML
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return done.stdout

    if not (folder / "litdata/index.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        np.savez(folder / "mels.npz", *(row["mel"] for row in local))
        peers("write", folder)
        (folder / "mels.npz").unlink()
    server.client().put(str(folder), "bucket/peers", recursive=True)

    def ours():
        gc.collect()
        shutil.rmtree(cache, ignore_errors=True)
        start = time.perf_counter()
        loader = voxmill.Loader(voxmill.open(URL, cache_gb=100), BATCH, fields=["mel"])
        assert sum(int(batch["mel_lengths"].sum()) for batch in loader) == frames
        return time.perf_counter() - start

    frames = int(view_of(local).numbers("mel_length").sum())
    own = statistics.median([ours() for _ in range(args.rounds + 1)][1:])
    rows = []
    for peer in ("mosaic", "litdata"):
        said = peers(peer, "s3://bucket/peers", cache, args.rounds, frames)
        name, workers, seconds = json.loads(said.splitlines()[-1])
        figure = f"{seconds / own:.1f} times ({own:.2f} s; {seconds:.2f} s, with {workers} workers)"
        rows.append((f"A first epoch of mels with an empty cache, beside {name}", figure, "2"))
    return rows


def main():
    peers = Path(__file__).parents[1] / ".venv-streaming/bin/python"
    args = arguments(__doc__, hours=4.0, rounds=3, only="", peers=peers)
    store = args.work / f"streaming-{args.hours:g}h.store"
    local = voxmill.prepare(corpus(args, args.hours), store, "fastpitch", progress=False)
    voxmill.clean(store)
    with tempfile.TemporaryDirectory(dir=args.work) as folder:
        server = servers.S3(Path(folder))
        os.environ.update(server.environment, VOXMILL_CACHE=f"{folder}/cache")
        server.start()
        try:
            server.client().mkdir("bucket")
            server.client().put(str(store), "bucket/store", recursive=True)
            parts = [p for p in (cpu, ranks, delayed, first_epoch) if args.only in p.__name__]
            rows = [row for part in parts for row in part(args, server, local)]
        finally:
            server.stop()
    report(rows, "obstore", "s3fs")


if __name__ == "__main__":
    main()
