"""The guides' commands and programs, run as a reader would type them."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import voxmill
from support import ROOT, read_audio, shared

pytestmark = [pytest.mark.heavy, pytest.mark.usefixtures("one_torch_thread")]


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.filterwarnings("ignore")
def test_fine_tuning_whisper_on_common_voice(tmp_path, monkeypatch):
    import soxr
    import transformers

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    corpus = shared("corpora/commonvoice/en")
    shutil.copytree(corpus / "clips", "cv/en/clips")
    header, *rows = (corpus / "validated.tsv").read_text("utf-8").splitlines(keepends=True)
    Path("cv/en/train.tsv").write_text("".join([header, *rows[2:4]]), "utf-8")
    Path("cv/en/dev.tsv").write_text("".join([header, *rows[:2]]), "utf-8")

    page = (ROOT / "docs/fine-tuning.md").read_text("utf-8")
    for command in re.findall(r"^voxmill .*", page.replace("\\\n", ""), re.MULTILINE):
        python("-m", *shlex.split(command))
    assert voxmill.open("ctc.store").recipe.reference("Eastern Norway.") == "eastern norway"

    [program] = re.findall(r"```py\n(.*?)```", page, re.DOTALL)
    Path("finetune.py").write_text(program, "utf-8")
    printed = python("finetune.py", "--max_steps", "1", "--save_strategy", "no")
    before, after = re.findall(r"loss ([\d.]+), word error rate ([\d.]+)%", printed)
    assert float(after[0]) < float(before[0])
    assert max(float(before[1]), float(after[1])) < 50

    samples, rate = read_audio(corpus / "clips/common_voice_en_43199993.mp3")
    recognise = transformers.pipeline("automatic-speech-recognition", "tuned")
    assert "eastern norway" in recognise(soxr.resample(samples, rate, 16000))["text"].lower()
