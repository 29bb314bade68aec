"""The whole `prepare --recipe asr` command from MP3 and Opus, beside other ways to do that job.

Each decodes, resamples to 16 kHz, takes 80 log-mel bins and writes them, on one thread or in CPU
time over all. Start-up is left out on every side: the peers' imports and first calls, and what the
command takes for ten clips. DALI, SPDL and sphn run in the environment of `--peers`, from
`compressed_peers.py`.
"""

import json
import shutil
import statistics
import subprocess
import sys
import warnings
from functools import partial
from itertools import islice
from pathlib import Path

import av
import datasets
import soundfile
import soxr
import torch

from harness import RATE, arguments, clips, cpu_seconds, report, run_command, torchaudio
from voxmill._audio.decoding import decode
from voxmill.dsp._resample import resample

torchaudio()  # which Lhotse resamples with if it is there, and otherwise with SciPy, more slowly
import lhotse  # noqa: E402

# By name: the ending, rate, bits a second, encoder's options, and share of --hours.
CODINGS = {
    "48 kHz MP3": ("mp3", 48_000, 64_000, {}, 1),  # as in Common Voice
    "48 kHz Opus": ("opus", 48_000, 32_000, {}, 0.25),
    "16 kHz Opus": ("opus", 16_000, 32_000, {"application": "lowdelay"}, 0.5),  # CELT, as in MLS
}
ENCODERS = {"mp3": "libmp3lame", "opus": "libopus"}
FEW = 10  # clips, on which a command only starts up


def coded_corpus(args, coding, most=None):
    """Return a corpus in Common Voice's layout, of clips that last 5 s on average."""
    ending, rate, bits, options, share = CODINGS[coding]
    hours = share * args.hours
    folder = args.work / f"{args.speech.name}-{ending}-{rate}-{most or f'{hours:g}h'}"
    if (folder / "validated.tsv").exists():
        return folder
    (folder / "clips").mkdir(parents=True, exist_ok=True)
    lines = ["client_id\tpath\tsentence\n"]
    for number, (samples, text) in enumerate(islice(clips(args.speech, hours * 4800), most)):
        name = f"c{number:06}.{ending}"
        samples = soxr.resample(samples[: len(samples) * 3 // 4], RATE, rate)
        with av.open(str(folder / "clips" / name), "w") as file:
            track = file.add_stream(ENCODERS[ending], rate, options, layout="mono", bit_rate=bits)
            frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
            frame.sample_rate, frame.pts = rate, 0
            file.mux([*track.encode(frame), *track.encode(None)])
        lines.append(f"s{number % 50}\t{name}\t{text}\n")
    (folder / "validated.tsv").write_text("".join(lines), "utf-8")
    return folder


def with_lhotse(files, folder):
    """Its quickest way: one process, and features that are not compressed."""
    cuts = lhotse.CutSet.from_cuts(lhotse.Recording.from_file(file).to_cut() for file in files)
    cuts = cuts.resample(16_000).compute_and_store_features(
        lhotse.Fbank(), folder, storage_type=lhotse.NumpyFilesWriter, progress_bar=False
    )
    cuts.to_file(folder / "cuts.jsonl")


def with_datasets(files, folder):
    """Its own decoder, TorchCodec, needs a CUDA build of torch, so `map` calls soundfile."""
    fbank = torchaudio().compliance.kaldi.fbank  # four times as fast as kaldi-native-fbank

    def mel(row):
        samples = torch.from_numpy(with_soundfile(row["path"]))[None]
        return {"mel": fbank(32768 * samples, num_mel_bins=80).numpy()}

    columns = {"path": datasets.Value("string"), "mel": datasets.Array2D((None, 80), "float32")}
    datasets.Dataset.from_dict({"path": list(map(str, files))}).map(
        mel,
        features=datasets.Features(columns),
        cache_file_name=str(folder / "mels.arrow"),
        new_fingerprint="mels",  # or it pickles the function
    )


def with_soundfile(file):
    samples, rate = soundfile.read(file, dtype="float32")
    return samples if rate == 16_000 else soxr.resample(samples, rate, 16_000)


def with_voxmill(file):
    return resample(*decode(file.read_bytes(), ""), 16_000)


def only_decoding(read, files, folder):
    for file in files:
        read(file)


JOBS = {
    "Lhotse": with_lhotse,
    "datasets": with_datasets,
    "soundfile and soxr alone": partial(only_decoding, with_soundfile),
    "voxmill alone": partial(only_decoding, with_voxmill),
}


def measure(args, coding):
    """Return each one's seconds of audio a CPU second, the command's start-up, and the hours."""
    corpus, tiny = coded_corpus(args, coding), coded_corpus(args, coding, FEW)
    files, out = sorted((corpus / "clips").iterdir()), args.work / "compressed.out"
    seconds, speeds, start_ups = {file: soundfile.info(file).duration for file in files}, {}, []

    def timed(job, some):
        shutil.rmtree(out, ignore_errors=True)
        out.mkdir()
        return cpu_seconds(lambda: job(some, out))

    def command(source):
        shutil.rmtree(out, ignore_errors=True)
        words = "-m", "voxmill", "prepare", source, out, "--recipe", "asr"
        return run_command(sys.executable, *words)[0]

    command(tiny)  # which may compile
    for job in JOBS.values():
        timed(job, files[:FEW])
    for turn in range(args.repeats):
        some = files[turn::10]  # the peers' times are in proportion
        script = Path(__file__).with_name("compressed_peers.py")
        done = subprocess.run([args.peers, "-I", script, out, *some], capture_output=True)
        if done.returncode:
            sys.exit(done.stderr.decode())
        spent, versions = json.loads(done.stdout.splitlines()[-1])
        spent |= {name: timed(job, some) for name, job in JOBS.items()}
        for name, each in spent.items():
            speeds.setdefault(name, []).append(sum(map(seconds.get, some)) / each)
        start_ups.append(command(tiny))
        speed = sum(map(seconds.get, files[FEW:])) / (command(corpus) - start_ups[-1])
        speeds.setdefault("prepare", []).append(speed)
    shutil.rmtree(out)
    medians = {name: statistics.median(each) for name, each in speeds.items()}
    return medians, statistics.median(start_ups), sum(seconds.values()) / 3600, versions


def rows_for(args, coding):
    speeds, start_up, hours, versions = measure(args, coding)
    ours, own = speeds.pop("prepare"), speeds.pop("voxmill alone")
    alone = {name.removesuffix(" alone"): speeds[name] for name in speeds if "alone" in name}
    fastest = max(alone, key=alone.get)
    rows = [
        (
            f"**`asr` from {hours:.1f} hours of {coding}**",
            f"{ours:,.0f} s of audio a second, after {start_up:.1f} s of start-up",
            "",
        )
    ]
    for name in ("Lhotse", "datasets", "SPDL", "DALI"):
        figure = "It cannot decode these"
        if name in speeds:
            figure = f"{ours / speeds[name]:.1f} times ({speeds[name]:,.0f} s of audio a second)"
        label = f"{name} {versions[name]}" if name in versions else name
        rows.append(
            (f"`asr` from {coding}, beside {label}", figure, "" if name in versions else "3 times")
        )
    return [
        *rows,
        (
            f"Its cost over the fastest peer's decoding and resampling alone ({fastest})",
            f"{alone[fastest] / ours:.2f} ({alone[fastest]:,.0f} s of audio a second)",
            "at most 1.3",
        ),
        (
            "Its cost over voxmill's own decoding and resampling alone",
            f"{own / ours:.2f} ({own:,.0f} s of audio a second)",
            "",
        ),
    ]


def main():
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    datasets.disable_progress_bars()
    peers = Path(__file__).parents[1] / ".venv-compressed/bin/python"
    args = arguments(__doc__, hours=2.0, repeats=3, only="", peers=peers)
    if not args.peers.exists():
        sys.exit(f"{args.peers} is missing. Run `make .venv-compressed/ready`, or give --peers.")
    rows = [row for coding in CODINGS if args.only in coding for row in rows_for(args, coding)]
    report(rows, "lhotse", "datasets", "soundfile", "soxr", "av")


if __name__ == "__main__":
    main()
