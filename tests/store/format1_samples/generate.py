"""How the samples beside this file were made. They must never be regenerated.

    git archive ceb6d8a src | tar -x -C RELEASE
    PYTHONPATH=RELEASE/src:tests python tests/store/format1_samples/generate.py FOLDER

All audio and text is synthetic. `expected.json` and `expected.npz` hold what that release read.
"""

import io
import json
import os
import shutil
import sys
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import numpy as np

import voxmill
from support import add_clip, read_audio, write_list

TEXTS = ["the mill", "fine flour", "town bread", "all day", "the wheel turns", "it grinds"]
SENTENCES = ["the mill wheel turns", "fine flour for the town", "bread", "the mill grinds all day"]
TO_ENCODE = ["The mill grinds 2 sacks.", "Dr. Mill paid $3.50 for flour!", "{F L AW1 ER0}, café"]
MEL = {"features.mel.bins": 8}
AS_WRITTEN = {"text.spell_out": False}  # so that no rules for English are in a fingerprint
# Each store's corpus, recipe and changes. Paths start in the folder of samples.
STORES = {
    "plain_text": ("corpus/sentences.txt", "lm", {"text.model": "corpus/pieces.model"}),
    "float16": (
        "corpus/train.txt",
        "asr",
        MEL | AS_WRITTEN | {"features.mel.stored_as": "float16"},
    ),
    "flac": (
        "corpus/train.txt",
        "audio",
        AS_WRITTEN | {"audio.rate": 22050, "features.audio.stored_as": "flac"},
    ),
    "english": ("corpus/train.txt", "audio", {"features.audio": None}),
    "alignments": (
        "corpus/train.txt",
        "tts",
        MEL
        | {"text.front_end": "textgrid"}
        | {"features.token_pitch.enabled": True, "features.token_energy.enabled": True},
    ),
}
# Each saved state's store and Loader.
LOADERS = {
    "batch_size": ("flac", {"batch_size": 2, "seed": 3}),
    "budget": ("float16", {"max_frames": 24, "seed": 4, "augment": {"time_masks": 1}}),
    "english": ("english", {"max_tokens": 30, "seed": 6}),
    "plain_text": ("plain_text", {"batch_size": 1, "seed": 5}),
}


def prepare(name):
    """Make a store in the working directory, or bring it up to date."""
    corpus, base, changes = STORES[name]
    return voxmill.prepare(corpus, name, voxmill.recipe(base, changes), progress=False)


def arrays_of(store):
    """Return every row's raw values, the statistics, and a batch of the first two rows."""
    arrays = {
        f"row/{number}/{field}": row[field]
        for number, row in enumerate(store)
        for field in store.recipe.fields
    }
    for field, figures in store.stats.items():
        arrays |= {f"stats/{field}/{key}": value for key, value in vars(figures).items()}
    (batch,) = voxmill.Loader(store[:2], 2, shuffle=False)
    arrays |= {f"batch/{key}": value for key, value in batch.items() if key != "id"}
    return {key: np.asarray(value) for key, value in arrays.items()}


def facts_of(store):
    return {
        "ids": list(store.ids),
        "texts": [row["text"] for row in store],
        "speakers": dict(store.speakers),
        "symbols": list(store.recipe.symbols),
    }


def batches_of(loader):
    return [
        {"index": batch["index"].tolist(), "tokens": batch["tokens"].tolist()} for batch in loader
    ]


def write_corpus(folder):
    import sentencepiece

    lines = []
    for n, text in enumerate(TEXTS):
        samples = 1500 + 170 * n
        add_clip(folder, f"u{n}", n, samples)
        lines.append(f"wavs/u{n}.wav|{text}|{n % 2}")
        end, labels = round(samples / 22050, 4), ["", "M", "IH1", "L", "ɔ"][n % 3 :][:3]
        grid = ['"ooTextFile"', '"TextGrid"', 0, end, "<exists>", 1]
        grid += ['"IntervalTier"', '"phones"', 0, end, 3]
        for start, stop, label in zip((0, 0.02, 0.05), (0.02, 0.05, end), labels, strict=True):
            grid += [start, stop, f'"{label}"']
        write_list(folder / "wavs", grid, f"u{n}.TextGrid")
    write_list(folder, lines, "train.txt")
    write_list(folder, SENTENCES, "sentences.txt")
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TEXTS + SENTENCES),
        model_writer=(model := io.BytesIO()),
        vocab_size=40,
        hard_vocab_limit=False,
        normalization_rule_name="identity",  # the usual rules take 240 KB
        user_defined_symbols=["<blk>", "<sos/eos>"],
        unk_id=2,
        bos_id=-1,
        eos_id=-1,
        minloglevel=2,
    )
    (folder / "pieces.model").write_bytes(model.getvalue())


def write():
    write_corpus(Path("corpus"))
    expected, arrays = {"stores": {}, "states": {}}, {}
    for name, (corpus, base, changes) in STORES.items():
        chosen = voxmill.recipe(base, changes)
        # So that the store names its corpus and TextGrids by relative paths, not this machine's.
        folder = Path(name).absolute()
        with chdir("corpus"), patch.object(Path, "absolute", lambda path: path):
            voxmill.prepare(Path(corpus).name, folder, chosen, progress=False)
        store = voxmill.open(name)
        expected["stores"][name] = facts_of(store)
        arrays[name] = arrays_of(store)

    for name, (store, options) in LOADERS.items():
        loader = voxmill.Loader(voxmill.open(store), **options)
        loader.set_epoch(1)
        batches = iter(loader)
        next(batches)
        state, rest = loader.state_dict(), batches_of(batches)
        expected["states"][name] = {"state": state, "rest": rest, "next": batches_of(loader)}

    words = write_list(Path("corpus"), ["MILL  M IH1 L", "FLOUR  F L AW1 ER0"], "words")
    changes = MEL | {"text.dictionary": words, "features.mel.normalise": True}
    chosen = voxmill.recipe("fastpitch", changes)
    voxmill.prepare("corpus/train.txt", "scratch", chosen, progress=False).recipe.save("voice.toml")
    shutil.rmtree("scratch")
    words.unlink()  # the saved recipe has its own copy
    saved = voxmill.recipe("voice.toml")
    expected["encoded"] = {text: saved.encode(text) for text in TO_ENCODE}
    arrays["recipe"] = saved.extract(*read_audio("corpus/wavs/u0.wav"), raw=False)

    Path("expected.json").write_text(json.dumps(expected) + "\n", "utf-8")
    # One flat array, since a zip file's headers would outweigh so many small ones.
    shapes = {
        name: {key: [str(value.dtype), value.shape] for key, value in own.items()}
        for name, own in arrays.items()
    }
    flat = {name: np.concatenate([v.ravel() for v in own.values()]) for name, own in arrays.items()}
    np.savez_compressed("expected.npz", shapes=json.dumps(shapes), **flat)

    for name in STORES:  # these only spare a writer work, and describe this machine's files
        for path in Path(name).iterdir():
            if path.name in ("receipts", "running", "versions"):
                shutil.rmtree(path)
            elif path.suffix == ".cache":
                path.unlink()


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    write()
