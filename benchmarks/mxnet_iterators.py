"""MXNet's iterators beside NumPy for each batch, in wall time. The example caches nothing."""

import json
import re

import mxnet as mx
import numpy as np
import soundfile

from deepspeech_peer import corpus_at_16k, numpy_batch
from harness import arguments, report, times_as_fast
from voxmill.compat.mxnet_speech import BucketSTTIter, DataGenerator, STTIter

BUCKETS = list(range(200, 1601, 100))  # those of deepspeech.cfg


def write_manifest(folder):
    entries = []
    for line in (folder / "metadata.csv").read_text("utf-8").splitlines():
        name, text = line.lower().split("|")
        path = folder / f"wavs/{name}.wav"
        entry = {"key": str(path), "duration": soundfile.info(path).duration}
        entries.append(entry | {"text": re.sub("[^a-z ]", "", text)})
    (folder / "m.jsonl").write_text("".join(f"{json.dumps(entry)}\n" for entry in entries))
    return folder / "m.jsonl"


def row(work, iterator, groups, frames, labels):
    """Race an epoch against one of the same batches, each padded to its `frames`."""

    def ours():
        iterator.reset()
        for batch in iterator:
            batch.data[0].wait_to_read()

    def plain():
        for group, length in zip(groups, frames, strict=True):
            ids = np.zeros((len(group), labels))
            for padded, (_, _, text) in zip(ids, group, strict=True):
                padded[: len(text)] = [ord(letter) for letter in text]
            mx.nd.array(ids)
            mx.nd.array(numpy_batch([path for _, path, _ in group], 0, 1, length)).wait_to_read()

    return times_as_fast(work, ours, plain)


def main():
    args = arguments(__doc__)
    data = DataGenerator(args.work, "speech", desc_file=write_manifest(corpus_at_16k(args)))
    labels, longest = data.get_max_label_length("train"), data.get_max_seq_length("train")
    sizes = labels, [], longest, 161, 1
    clips = list(zip(data.train_durations, data.train_audio_paths, data.train_texts, strict=True))
    pairs = [clips[first : first + 2] for first in range(0, len(clips) - 1, 2)]
    fixed = STTIter(data.count, data, 2, *sizes)
    bucketed = BucketSTTIter(data.count, data, 12, *sizes, buckets=BUCKETS)
    dozens = [bucketed.data[bucket][first : first + 12] for bucket, first in bucketed.idx]
    frames = [BUCKETS[bucket] for bucket, _ in bucketed.idx]
    rows = [
        row("`STTIter`, `default.cfg`, beside NumPy", fixed, pairs, [longest] * len(pairs), labels),
        row("`BucketSTTIter`, `deepspeech.cfg`, beside NumPy", bucketed, dozens, frames, labels),
    ]
    report(rows, "mxnet")


if __name__ == "__main__":
    main()
