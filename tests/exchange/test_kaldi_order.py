"""A Kaldi export passes the checks of order in utils/validate_data_dir.sh, as `sort` makes them."""

import os
import random
import shutil
import subprocess
from urllib.parse import unquote

import pytest
import soundfile

import voxmill
from support import voice

PIECES = [*" !\"#$%&'+,-./0_a~é\u3000\U0001f600", "Lee", "%20", "#0", "<s>"]
pytestmark = pytest.mark.skipif(
    os.name != "posix" or not shutil.which("sort"), reason="needs POSIX sort"
)


def is_sorted(lines, *options):
    data, environment = "".join(f"{line}\n" for line in lines).encode(), {"LC_ALL": "C"}
    done = subprocess.run(["sort", "-C", *options], input=data, env=os.environ | environment)
    return done.returncode == 0


def names(rng, count):
    """Return names of which many are the start of another."""
    found = ["Ann"]
    while len(found) < count:
        name = rng.choice([*found, ""]) + "".join(rng.choices(PIECES, k=rng.randint(1, 2)))
        if name == name.strip() and name not in found:
            found.append(name)
    return found


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("awkward"), random.Random(0)
    soundfile.write(folder / "a.wav", voice(0, 800, 16000), 16000, "PCM_16")
    speakers, ids = ["Ann", "Ann Lee", *names(rng, 40)], names(rng, 200)
    rows = [
        {"id": name, "audio": folder / "a.wav", "text": "mill", "speaker": speakers[n % 42]}
        for n, name in enumerate(ids)
    ]
    return voxmill.prepare(rows, tmp_path_factory.mktemp("store"), "kaldi-fbank")


@pytest.mark.parametrize("seed", range(25))
def test_any_speakers_and_ids_are_in_kaldis_order(awkward, tmp_path, seed):
    rng = random.Random(seed)
    view = awkward.select(rng.sample(range(len(awkward)), rng.choice([2, 5, 30])))
    if seed < 2:
        view = [awkward, awkward.filter(speaker=["Ann", "Ann Lee"])][seed]
    voxmill.export(view, tmp_path, "kaldi")
    tables = {
        name: (tmp_path / name).read_text("utf-8").split("\n")[:-1]
        for name in ("utt2spk", "spk2utt", "text", "wav.scp", "feats.scp", "utt2dur")
    }
    for name, lines in tables.items():
        assert is_sorted([line.split(" ")[0] for line in lines], "-u"), name
    assert is_sorted(tables["utt2spk"], "-k2")
    by_speaker = [line.split(" ") for line in tables["spk2utt"]]
    assert tables["utt2spk"] == [f"{key} {name}" for name, *keys in by_speaker for key in keys]
    speakers = [unquote(line.split(" ")[1]) for line in tables["utt2spk"]]
    assert sorted(speakers) == sorted(row["speaker"] for row in view)
    reserved = ["grep", "-wF", "-e", "#0", "-e", "<s>", "-e", "</s>", tmp_path / "text"]
    assert subprocess.run(reserved, env=os.environ | {"LC_ALL": "C"}).returncode == 1
