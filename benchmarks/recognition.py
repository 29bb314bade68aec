"""The replacements for icefall's and DeepSpeech's pipelines, beside the usual ways."""

import array
import itertools
import shutil
import sys
import time
from types import SimpleNamespace

import numpy as np
import sentencepiece
import torch
from torch.nn.utils.rnn import pad_sequence

import voxmill
from deepspeech_peer import corpus_at_16k, numpy_batch
from harness import arguments, cpu_seconds, report, run_command
from voxmill.compat.icefall import get_dataloader

torch.set_num_threads(1)
WORDS, SENTENCES, CLIPS = 200_000, 400, 32  # in the language, and in a batch of each kind


def write_text(args):
    """Return a text of about so many tokens, with Zipf's spread of words, and its model.

    The commonest words are the corpus's. The rest join one's start to another's end.
    """
    path, random = args.work / f"text-{args.tokens}.txt", np.random.default_rng(0)
    model = path.with_suffix(".model")
    if model.exists():
        return path, model
    said = (args.speech / "metadata.csv").read_text("utf-8").upper().replace("|", " ").split()
    real, counts = np.unique([word for word in said if word.isalpha()], return_counts=True)
    words = dict.fromkeys(real[np.argsort(-counts, kind="stable")].tolist())
    while len(words) < WORDS:
        a, b, c = random.choice(real, 3)
        words[a[: random.integers(1, 5)] + c[1:2] + b[-random.integers(1, 6) :]] = None
    spellings, shares = np.array(list(words), object), np.cumsum(1 / np.arange(2.7, WORDS + 2.7))

    def lines(count):
        lengths = 1 + random.gamma(2, 9.5, count).astype(int)
        drawn = spellings[shares.searchsorted(random.random(lengths.sum()) * shares[-1])]
        return [" ".join(line) + "\n" for line in np.split(drawn, np.cumsum(lengths)[:-1])]

    path.write_text("".join(lines(50_000)))
    sample = voxmill.prepare(path, args.work / "sample.store", "lm")
    count = int(args.tokens / sample.table["tokens_length"].to_numpy().mean())
    with path.open("w") as file:
        for first in range(0, count, 100_000):
            file.writelines(lines(min(100_000, count - first)))
    shutil.copyfile(sample.recipe["text.model"], model)
    shutil.rmtree(sample.path)
    return path, model


def plain_loop(path, model):
    """Split each line, and look its words up in a dict of their tokens. Nothing is saved."""
    encode, known = sentencepiece.SentencePieceProcessor(model_file=str(model)).encode, {}
    tokens, ends = array.array("i"), array.array("q", [0])
    with path.open() as file:
        for line in file:
            for word in line.split():
                if word not in known:
                    known[word] = array.array("i", encode(word))
                tokens += known[word]
            ends.append(len(tokens))
    return torch.frombuffer(tokens, dtype=torch.int32), ends


def padded_sentences(tokens, ends, batches):
    """Make x, y and lengths with pad_sequence, from a tensor for each sentence."""
    one = torch.tensor([1], dtype=torch.int32)
    groups = [[tokens[ends[row] : ends[row + 1]] for row in rows] for rows in batches]

    def work():
        for rows in groups:
            pad_sequence([torch.cat([one, row]) for row in rows], True).long()
            pad_sequence([torch.cat([row, one]) for row in rows], True).long()
            torch.tensor([len(row) + 1 for row in rows])

    return work


def batch_seconds(loader, count):
    """Return the CPU time of a batch, once the epoch has begun."""
    batches = iter(loader)
    next(batches)
    return cpu_seconds(lambda: [None for _ in itertools.islice(batches, count)]) / count


def language_model(args):
    (path, model), folder = write_text(args), args.work / "lm.store"
    command = ("-m", "voxmill", "prepare", path, folder, "--recipe", "lm")
    runs = []
    for _ in range(4):  # the first may compile
        shutil.rmtree(folder, ignore_errors=True)
        runs.append(run_command(sys.executable, *command, "--set", f"text.model={model}"))
    cpu, wall, memory = np.median(runs[1:], axis=0)
    start = time.perf_counter()
    tokens, ends = plain_loop(path, model)
    loop, store = time.perf_counter() - start, voxmill.open(folder)
    assert store.table["tokens_length"].to_numpy().sum() == len(tokens)

    options = {"max_sent_len": 200, "fields": ["x", "y"], "framework": "torch"}
    loader, alone = (voxmill.Loader(store, SENTENCES, prefetch=n, **options) for n in (2, 0))
    params = SimpleNamespace(max_sent_len=200, batch_size=SENTENCES, sos_id=1, eos_id=1, blank_id=0)
    count = min(2000, len(loader) - 1)
    batches = list(itertools.islice(loader.batch_sampler, count))
    peer, loaders = padded_sentences(tokens, ends, batches), {"The Loader": loader}
    loaders |= {
        "With `prefetch=0`": alone,
        "`get_dataloader`": get_dataloader(store, False, params),
    }
    rounds = [
        (cpu_seconds(peer) / count, *(batch_seconds(each, count) for each in loaders.values()))
        for _ in range(3)
    ]
    theirs, *ours = np.median(rounds, axis=0)
    size = np.mean([sum(ends[row + 1] - ends[row] for row in rows) for rows in batches])
    return [
        (
            f"`prepare --recipe lm`, {len(tokens) / 1e6:.0f} million tokens, beside a plain loop",
            f"{loop / wall:.1f} times in wall time ({wall:.1f} s; {loop:.1f} s), "
            f"{loop / cpu:.1f} in CPU time",
            "5 times",
        ),
        ("The cores that it keeps busy", f"{cpu / wall:.2f} of 2", "both"),
        ("Its private memory", f"{memory / 1e6:.0f} MB", "2 GB"),
        *(
            (
                f"{name}, beside `pad_sequence`",
                f"{theirs / own:.1f} times ({size / own / 1e6:.0f} million tokens a second; "
                f"{size / theirs / 1e6:.1f})",
                "10 times",
            )
            for name, own in zip(loaders, ours, strict=True)
        ),
    ]


def deepspeech(args):
    folder = corpus_at_16k(args)
    recipe = voxmill.recipe("deepspeech", {"text.lower_case": True, "text.unknown": "drop"})
    store = voxmill.prepare(folder, args.work / "deepspeech.store", recipe)
    loader, stats = voxmill.Loader(store, CLIPS), store.stats["spectrogram"]
    groups = [[folder / f"wavs/{name}.wav" for name in batch["id"]] for batch in loader]
    rounds = [
        (
            cpu_seconds(
                lambda: [numpy_batch(paths, stats.mean, stats.std).shape for paths in groups]
            ),
            cpu_seconds(lambda: [None for _ in loader]),
        )
        for _ in range(5)
    ]
    theirs, ours = np.median(rounds, axis=0) / len(groups) * 1e3
    figure = f"{theirs / ours:.0f} times ({ours:.1f} ms a batch; {theirs:.0f} ms)"
    return [("DeepSpeech batches from a store, beside NumPy for each batch", figure, "10 times")]


def main():
    args = arguments(__doc__, tokens=100_000_000)
    report([*language_model(args), *deepspeech(args)], "torch", "sentencepiece")


if __name__ == "__main__":
    main()
