"""How the samples of format 2 were made: `PYTHONPATH=tests python generate.py FOLDER`.

They must never be made again.
"""

import io
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import soundfile

import voxmill
from sections import in_sections
from support import voice, write_tar

SMALL = {"features.mel.bins": 4, "features.audio.kind": "audio"}
STORES = {
    "sections": SMALL | {"features.mel.stored_as": "packed"},
    "linked": SMALL | {"features.audio.stored_as": "link"},
    "source": SMALL | {"features.audio.stored_as": "source", "features.mel.stored_as": "float16"},
}


def arrays_of(store):
    names = ("tokens", "mel", "audio")
    return {name: np.concatenate([row[name] for row in store]) for name in names}


def facts_of(store):
    return {
        "index": store.table.to_pydict(),
        "speakers": dict(store.speakers),
        "rejected": store.rejected,
        "mean": store.stats["mel"].mean.tolist(),
    }


def write():
    for shard in range(2):
        members = {}
        for seed in range(4 * shard, 4 * shard + 4):
            soundfile.write(
                file := io.BytesIO(), voice(seed, 700 + 40 * seed), 16000, format="FLAC"
            )
            facts = {"text": "mill"[: seed % 5], "speaker": "ab"[seed % 2]}
            members |= {f"{seed}.flac": file.getvalue(), f"{seed}.json": json.dumps(facts).encode()}
        write_tar(Path(f"corpus/{shard}.tar"), members)
    expected, arrays = {}, {}
    for name, changes in STORES.items():
        recipe, rows = voxmill.recipe("asr", changes), 4 if name == "sections" else 99
        store = in_sections(voxmill.prepare, "corpus", name, recipe, rows=rows)
        batches = iter(loader := voxmill.Loader(store, 2))
        next(batches)
        state, rest = loader.state_dict(), [batch["id"] for batch in batches]
        expected[name] = {"facts": facts_of(store), "state": state, "rest": rest}
        arrays |= {f"{name}/{key}": values for key, values in arrays_of(store).items()}
        for spare in ("receipts", "running", "versions"):  # which describe one machine's files
            shutil.rmtree(Path(name, spare))
        for path in Path(name).glob("*.cache"):
            path.unlink()
    Path("expected.json").write_text(json.dumps(expected) + "\n", "utf-8")
    np.savez_compressed("expected.npz", **arrays)


if __name__ == "__main__":
    os.chdir(sys.argv[1])
    write()
