"""Running SoX, FFmpeg and `flac`, to compare with."""

import os
import shutil
import subprocess

import pytest


def run(command, folder, given=b""):
    """Return a shell command's output. The test is skipped without its programs, except in CI."""
    for program in (stage.split()[0] for stage in command.split(" | ")):
        if not shutil.which(program):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {program}")
    options = {"cwd": folder, "input": given, "capture_output": True, "check": True}
    return subprocess.run(["bash", "-c", command], **options).stdout
