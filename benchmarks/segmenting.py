"""`segment` on hours made of real clips, on real readings, and on meetings.

`--clips` names English corpora, with commas between them, whose words PocketSphinx times. `--texts`
has sentences that nobody says. `--readings` has recordings with scripts, and `--meetings`
recordings with RTTM files. Rows whose folder is not given are left out.
"""

import gzip
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile
import soxr
from pocketsphinx import Decoder

import voxmill
from harness import arguments, cpu_seconds, report, run_command
from voxmill._audio.clips import Clip, ClipReader
from voxmill._base.spans import covered
from voxmill._formats.timed import read_cues
from voxmill._recognition.recogniser import Recogniser
from voxmill._segmenting.activity import find_activity
from voxmill._segmenting.cues import spans_of
from voxmill._segmenting.listening import listen

sys.path.pop(0)  # this folder, whose kernels.py Transformers would take for a package of that name
sys.path.append(str(Path(__file__).parents[1] / "tests"))
import known_times as known
import long_recordings as long
from known_times import RATE

VOXMILL = sys.executable, "-m", "voxmill"
# Linux's own count of the peak, with mapped files. That of getrusage starts at the parent's.
PEAK = (
    "import shutil, sys, voxmill; voxmill.segment(*sys.argv[1:3], jobs=1); "
    "shutil.copyfileobj(open('/proc/self/status'), open(sys.argv[3], 'w'))"
)


def timed_clips(corpora, work):
    """Yield the clips whose words are all in PocketSphinx's dictionary, with its times."""
    recipe = voxmill.recipe("audio", {"audio.rate": RATE})
    for number, corpus in enumerate(corpora):
        for row in voxmill.prepare(corpus, work / f"store{number}", recipe, progress=False):
            decoder, words = Decoder(samprate=RATE, loglevel="FATAL"), long.plain(row["text"])
            if all(map(decoder.lookup_word, words)) and all(map(long.plain, row["text"].split())):
                decoder.set_align_text(" ".join(words))
                decoder.start_utt()
                decoder.process_raw(
                    np.int16(row["audio"].clip(-1, 1) * 32767).tobytes(), full_utt=True
                )
                decoder.end_utt()
                found = [each for each in decoder.seg() or () if each.word[0] not in "<["]
                times = [(s.word, s.start_frame / 100, (s.end_frame + 1) / 100) for s in found]
                if len(times) == len(words):
                    yield known.Spoken(
                        row["id"], row["speaker"], row["text"], row["audio"], times, []
                    )


def an_hour(clips, minutes, seed):
    """Join the clips again and again, each time in another order and at other speeds."""
    random, chosen = np.random.default_rng(seed), []
    while sum(len(clip.samples) / RATE + 1.075 for clip in chosen) < 60 * minutes:
        if len(chosen) % len(clips) == 0:
            order = random.permutation(len(clips))
        chosen.append(clips[order[len(chosen) % len(clips)]])
    return long.read_aloud(chosen, seed=seed, speeds=0.07)


def accuracy(reading, folder, others, asr):
    """Yield a row for the whole script, and one for a script with gaps."""
    how = f"with {asr.rpartition('/')[2]}" if asr else "with no model"
    for name, lines, target in (
        ("The whole script", reading.texts, "98%, 95%"),
        ("A tenth missing and a tenth unspoken", long.with_gaps(reading.texts, others), "98%"),
    ):
        (folder / "hour.txt").write_text("\n".join(lines), "utf-8")
        clips = voxmill.segment(folder, folder.with_name("clips"), asr=asr).clips
        found = long.fit(clips, reading)
        figure = f"{found.exact:.1%} of {len(clips)} clips exact, {found.kept:.1%} of speech kept"
        yield f"{name}, {how}", figure, target


def by_wav2vec2(samples):
    """Return the CPU time of the model's scores alone, which forced alignment then searches."""
    import torch
    import transformers

    torch.set_num_threads(1)
    model = transformers.AutoModelForCTC.from_pretrained("facebook/wav2vec2-base-960h").eval()
    windows = torch.from_numpy(samples).split(10 * RATE)
    with torch.inference_mode():
        model(windows[0][None])
        return cpu_seconds(lambda: [model(window[None]) for window in windows])


def cost(folder, work):
    """Return the CPU time of a whole run, and its peak of resident memory in bytes."""
    shutil.rmtree(dest := work / "timed", ignore_errors=True)
    seconds, _, _ = run_command(sys.executable, "-c", PEAK, folder, dest, work / "peak")
    return seconds, 1024 * int(re.search(r"VmHWM:\s*(\d+)", (work / "peak").read_text())[1])


def ten_hours(clips, minutes, folder):
    folder.mkdir()
    texts = []
    for number in range(10):
        reading = an_hour(clips, minutes, seed=1 + number)
        reading.write(folder.with_name("parts") / f"{number}.mp3")
        texts += reading.texts
    parts = "|".join(str(folder.with_name("parts") / f"{number}.mp3") for number in range(10))
    command = ["ffmpeg", "-v", "error", "-i", f"concat:{parts}", "-c", "copy", folder / "long.mp3"]
    subprocess.run(command, check=True)
    (folder / "long.txt").write_text("\n".join(texts), "utf-8")
    return folder


def edges_heard(readings, work, judge):
    """Count the clips' first and last words that a recogniser hears, spelled about the same."""
    recogniser, reader, heard = Recogniser(judge), ClipReader(work / "readings"), []
    for clip in voxmill.segment(readings, work / "readings").clips:
        samples = reader.decode(Clip(clip["audio"], start=clip["start"], end=clip["end"]))
        said = recogniser([soxr.resample(*samples, RATE)])[0].text
        own = long.edges_heard(clip["text"], said)
        if not all(own):
            print(f"{clip['id']}: {clip['text']}\n  heard: {said}", file=sys.stderr)
        heard += own
    return f"{sum(heard)} of {len(heard)}"


def detection_errors(meetings):
    """Return our detector's and Silero's missed and false speech, as shares of the true speech."""
    import silero_vad
    import torch

    totals = np.zeros((2, 3))
    for path in sorted(meetings.glob("*.rttm")):
        audio = next(each for each in meetings.glob(f"{path.stem}.*") if each != path)
        heard = listen(audio.read_bytes(), audio.name, None, None, lambda _: None)
        true = covered(spans_of(read_cues(path), len(heard)), len(heard))
        samples = torch.from_numpy(soxr.resample(*soundfile.read(audio, dtype="float32"), RATE))
        theirs = silero_vad.get_speech_timestamps(samples, silero_vad.load_silero_vad(onnx=True))
        theirs = np.array([(each["start"], each["end"]) for each in theirs]) * 100 // RATE
        ours = np.add(find_activity(heard).speech, (-3, 3))  # Silero's own margin
        for total, spans in zip(totals, (ours, theirs), strict=True):
            found = covered(spans, len(heard))
            total += (true & ~found).sum(), (found & ~true).sum(), true.sum()
    return [
        f"{missed / true:.1%} missed, {false / true:.1%} false" for missed, false, true in totals
    ]


def main():
    extra = {"asr": "openai/whisper-tiny", "judge": "openai/whisper-small", "minutes": 60.0}
    args = arguments(__doc__, clips="", texts="", readings="", meetings="", **extra)
    shutil.rmtree(work := args.work / "segmenting", ignore_errors=True)
    clips = list(timed_clips((args.clips or str(args.speech)).split(","), work))
    seconds, speakers = sum(len(c.samples) for c in clips) / RATE, {c.speaker for c in clips}
    print(f"{len(clips)} clips of {len(speakers)} speakers, {seconds:.0f} s", file=sys.stderr)
    path = Path(args.texts or args.speech / "metadata.csv")
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        others = [line.rstrip().rpartition("|")[2] for line in lines]
    others *= 1 + 1000 // len(others)

    reading = an_hour(clips, args.minutes, seed=0)
    folder = reading.write(work / "hour/hour.mp3")
    rows = list(accuracy(reading, folder, others, None))
    (folder / "hour.txt").write_text("\n".join(reading.texts), "utf-8")
    (ours, _), length = cost(folder, work), len(reading.samples) / RATE
    sample = reading.samples[: 120 * RATE]
    theirs = by_wav2vec2(sample) * len(reading.samples) / len(sample)
    speeds = f"{length / ours:.0f} s of audio a second; {length / theirs:.1f}"
    speed = [
        (
            "`segment`, beside forced alignment with wav2vec2-base",
            f"{theirs / ours:.0f} times ({speeds})",
            "30 times",
        )
    ]
    longer, memory = cost(ten_hours(clips, args.minutes, work / "ten"), work)
    growth = f"{longer / ours:.1f} times ({longer:.0f} s; {ours:.0f} s), in {memory / 1e6:.0f} MB"
    speed.append(("The time of ten hours, over that of one", growth, "10 times, 1 GB"))
    print(*rows, *speed, sep="\n", file=sys.stderr)  # since the rest takes long
    rows += [*accuracy(reading, folder, others, args.asr), *speed]
    if args.readings:
        heard = edges_heard(args.readings, work, args.judge)
        rows.append(
            (f"First and last words that {args.judge.rpartition('/')[2]} hears", heard, "all")
        )
    if args.meetings:
        own, peer = detection_errors(Path(args.meetings))
        rows += [("Speech in meetings, by `level`", own, ""), ("By Silero", peer, "")]
    report(rows, "torch", "transformers", "silero-vad")


if __name__ == "__main__":
    main()
