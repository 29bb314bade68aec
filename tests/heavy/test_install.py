"""Installing voxmill as a user would, into an empty environment, away from the checkout."""

import os
import subprocess

import pytest

from support import ROOT, python

pytestmark = pytest.mark.heavy


def run(*command, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_a_plain_install(tmp_path, source):
    python("-m", "venv", tmp_path / "env")
    tools = tmp_path / "env" / ("Scripts" if os.name == "nt" else "bin")
    if source == "wheel":
        python("-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
    package = next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+{ROOT.as_uri()}"
    run(tools / "pip", "install", "--no-compile", package)
    installed = run(tools / "pip", "freeze").stdout.lower()
    assert not any(name in installed for name in ("torch", "librosa", "scipy", "tensorflow", "jax"))

    environment = dict(os.environ)
    if source == "git":  # and with nowhere to cache the kernels, as in a read-only container
        next(tmp_path.glob("env/**/dsp/_kernels")).joinpath("__pycache__").write_text("")
        environment |= dict.fromkeys(["HOME", "XDG_CACHE_HOME"], os.devnull)
    demo = run(tools / "voxmill", "demo", cwd=tmp_path, env=environment)
    assert "12 utterances" in demo.stdout
    assert "Compiling kernels" in demo.stderr
    again = run(tools / "voxmill", "demo", "other", cwd=tmp_path, env=environment)
    assert ("Compiling kernels" in again.stderr) == (source == "git")
