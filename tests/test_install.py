"""Installing voxmill as a user would, into an empty environment, away from the checkout."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from support import ROOT, python

pytestmark = pytest.mark.heavy


def run(*command, status=0, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def newest_python():
    places = os.pathsep.join([f"{sys.prefix}/newest/bin", os.environ["PATH"]])
    if not (found := shutil.which("python3.14", path=places)):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs python3.14 on PATH")
    return found


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_a_plain_install(tmp_path, source):
    """The wheel goes into this Python, and the repository into the newest that is supported."""
    run(sys.executable if source == "wheel" else newest_python(), "-m", "venv", tmp_path / "env")
    tools = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin")
    if source == "wheel":
        python("-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
    package = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    run(tools / "pip", "install", "--no-compile", package)
    installed = run(tools / "pip", "freeze").stdout.lower()
    assert not any(name in installed for name in ("torch", "librosa", "scipy", "tensorflow", "jax"))

    environment = dict(os.environ)
    environment.pop("NUMBA_CACHE_DIR", None)  # which a test worker has, and a new user has not
    if source == "git":  # and with nowhere to cache the kernels, as in a read-only container
        next(tmp_path.glob("env/**/dsp/_kernels")).joinpath("__pycache__").write_text("")
        environment |= dict.fromkeys(["HOME", "XDG_CACHE_HOME"], os.devnull)
    demo = run(tools / "voxmill", "demo", cwd=tmp_path, env=environment)
    assert "12 utterances" in demo.stdout
    assert "Compiling kernels" in demo.stderr
    again = run(tools / "voxmill", "demo", "other", cwd=tmp_path, env=environment)
    assert ("Compiling kernels" in again.stderr) == (source == "git")
    assert (tmp_path / "other/audit.html").is_file()
    needing_extras = [
        (["info", "s3://bucket/store"], "s3"),
        (["prepare", "other/corpus", "s", "--recipe=tts", "--ray=127.0.0.1:1"], "ray"),
        (["audit", "other/corpus", "--asr=openai/whisper-tiny"], "asr"),
        (["audit", "other/corpus", "--dnsmos"], "dnsmos"),
    ]
    if source == "wheel":
        for call, extra in needing_extras:
            said = run(tools / "voxmill", *call, status=2, cwd=tmp_path).stderr
            assert (f"extra '{extra}'" in said, "Traceback" in said) == (True, False)

    # The advice is run as it stands, from a folder that has nothing of voxmill's.
    mandarin = [
        "prepare",
        "other/corpus",
        "zh",
        "--recipe=fastpitch",
        "--set=text.symbols=english_mandarin_basic",
    ]
    said = run(tools / "voxmill", *mandarin, status=2, cwd=tmp_path, env=environment).stderr
    run(re.search("`(.*)`", said)[1], shell=True, cwd=tmp_path / "other")
    run(tools / "voxmill", *mandarin, cwd=tmp_path, env=environment)
