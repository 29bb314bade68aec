"""The replacement for NeMo's script, beside the usual way."""

import json
import shutil
import sys

import numpy as np
import soundfile
import torch

import peers
from harness import DEMO_CORPUS, RATE, arguments, corpus, cpu_seconds, report, run_command


def nemo_script(folder, work):
    """Return the script's CPU time, wall time and most private memory, from an empty folder."""
    manifest, saved = work / "manifest.json", work / "sup_data"
    entries = (
        {"audio_filepath": str(path), "text": "", "duration": soundfile.info(path).duration}
        for path in sorted((folder / "wavs").iterdir())
    )
    manifest.write_text("".join(f"{json.dumps(entry)}\n" for entry in entries))
    settings = (f"manifest_filepath={manifest}", f"sup_data_path={saved}")
    figures = run_command(sys.executable, "-m", "voxmill.compat.nemo", *settings)
    shutil.rmtree(saved)
    return figures


def nemo_loop(folder, work):
    """Return the seconds of audio that librosa tracks and PyTorch saves in a CPU second."""

    def track(path):
        pitch = np.nan_to_num(peers.pitch(soundfile.read(path, dtype="float32")[0]))
        torch.save(torch.from_numpy(pitch).float(), work / "pitch.pt")

    first, *paths = sorted((folder / "wavs").iterdir())[:13]
    track(first)
    spent = cpu_seconds(lambda: [track(path) for path in paths])
    return sum(soundfile.info(path).frames for path in paths) / RATE / spent


def main():
    args = arguments(__doc__, hours=4.0, long_hours=40.0)
    folder = corpus(args, args.hours)
    nemo_script(DEMO_CORPUS, args.work)  # it may compile
    cpu, wall, memory = nemo_script(folder, args.work)
    peer = nemo_loop(folder, args.work)
    memories = f"{memory / 1e6:.0f} MB for {args.hours:g} hours"
    if args.long_hours:
        memory = nemo_script(corpus(args, args.long_hours), args.work)[2]
        memories += f"; {memory / 1e6:.0f} MB for {args.long_hours:g}"

    rows = [
        (
            f"NeMo's script, {args.hours:g} hours, beside a librosa loop, in CPU time",
            f"{args.hours * 3600 / cpu / peer:,.0f} times ({wall:.1f} s of wall time)",
            "150 times",
        ),
        ("Its private memory", memories, "none for each frame"),
    ]
    report(rows, "librosa", "torch")


if __name__ == "__main__":
    main()
