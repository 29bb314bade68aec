"""A command is emulated only where that gives the samples of the real program."""

import sys
from contextlib import closing

import numpy as np
import pytest
import soundfile
from audio.programs import run

import voxmill
from support import assert_close, voice, write_list
from voxmill._audio.clips import ClipReader, clips_of
from voxmill._audio.decoding import decode
from voxmill._corpus.reading import read_corpus

RATE = 16000
FFMPEG = "ffmpeg -v 8 -i"
EMULATED = [
    "sox 1.wav -t wav -c 1 -",
    "sox 2.wav -t wav -c 1 -",
    "sox 6.wav -t wav - remix -",
    "sox 6.wav -t wav -e float - channels 1",
    "sox 6.wav -t wav -c 1 - remix 5",
    "sox 2.wav -t wav - remix 2 channels 1",
    "sox 1.wav -r 8k -t wav - rate 8k",
    "sox opposite.wav -t wav - remix 2",
    "sox ulaw.wav -t wav - remix 2",
    "sox ulaw.wav -t wav -r 16k -",
    "sox ulaw.wav -t wav -b 16 -c 1 -r 8k -",
    "sox gsm.wav -t wav -e signed -",
    "flac -cds 2.flac | sox -t wav - -t wav -c 1 -",
    f"{FFMPEG} ulaw.wav -f wav - | sox -t wav - -t wav -c 1 -",
    f"{FFMPEG} 1.wav -ac 1 -c:a pcm_f32le -f wav -",
    f"{FFMPEG} 2.wav -ac 1 -f wav -",
    f"{FFMPEG} 2.mp3 -ac 1 -ar 8000 -f wav -",
    f"{FFMPEG} 2.wav -ac 1 -c:a pcm_s24le -f wav -",
    f"{FFMPEG} 6.wav -f wav -",
    f"{FFMPEG} 6.wav -af 'pan=mono|c0=c3' -ac 1 -c:a pcm_f32le -f wav -",
]
NOT_EMULATED = [
    "sox 1.wav -r 16k -t wav - rate 8k",
    "sox 1.wav -t wav - rate 8k rate 16k",
    "sox 2.wav -t wav - channels 1 remix 1",
    "sox 1.wav -t wav -b 8 -",
    "sox 1.wav -t ogg -",
    "sox opposite.wav -t wav -c 1 -",
    "sox ulaw.wav -t wav -r 8k -",
    "sox ulaw.wav -t wav -c 1 -",
    "cat ulaw.wav | sox -t wav - -t wav - remix 2 rate 8k",
    "sox gsm.wav -t wav -",
    "sox 1.sox -t wav -",
    f"{FFMPEG} 2.wav -ac 1 -c:a pcm_f32le -f wav -",
    f"{FFMPEG} 6.wav -ac 1 -f wav -",
    f"{FFMPEG} 6.ogg -af 'pan=mono|c0=c1' -f wav -",
    f"{FFMPEG} tracks.mka -f wav -",
    f"{FFMPEG} adpcm.wav -f wav -",
    f"{FFMPEG} file:1.wav -f wav -",
    f"sox 6.wav -t wav - | {FFMPEG} - -ac 1 -ar 8000 -f wav -",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audio")
    time = np.arange(RATE)[:, None] / RATE
    six = np.sin(2 * np.pi * time * [200, 330, 470, 90, 610, 750]) * np.sin(np.pi * time) ** 2 / 3
    six[:, 0] += np.sin(2 * np.pi * time[:, 0] * 6000) * np.sin(np.pi * time[:, 0]) ** 2 / 99
    for name in ("1.wav", "2.wav", "6.wav", "2.flac", "2.mp3", "6.ogg"):
        soundfile.write(folder / name, six[:, : int(name[0])], RATE)
    soundfile.write(folder / "opposite.wav", six[:, :1] * [1, -0.9], RATE)
    soundfile.write(folder / "ulaw.wav", six[:, :2], RATE, "ULAW")
    soundfile.write(folder / "gsm.wav", six[:, 1], 8000, "GSM610")
    soundfile.write(folder / "adpcm.wav", six[:, 0], RATE, "IMA_ADPCM")
    run("sox 1.wav 1.sox", folder)
    run(f"{FFMPEG} 1.wav -i 2.wav -map 0 -map 1 -disposition:0 0 -c copy tracks.mka", folder)
    return folder


def read(folder, command, **options):
    """Return a command's clip, its problem, and otherwise its samples and rate."""
    write_list(folder, [f"a {command} |"], "wav.scp")
    corpus = read_corpus(folder / "wav.scp", **options)
    (clip,), problem = clips_of(corpus.table), corpus.problems(needs_text=False).get(0)
    with closing(ClipReader(corpus.root)) as reader:
        return clip, problem, None if problem else reader.decode(clip)


@pytest.mark.parametrize("command", EMULATED)
def test_an_emulated_command_gives_the_programs_samples(folder, command):
    expected, rate = decode(run(command, folder), "x")
    clip, _, found = read(folder, command)
    assert (clip.command, found[1]) == (None, rate)
    assert_close(found[0], expected, 1e-4)  # three steps of 16 bits
    assert read(folder, command, run_commands=True)[0] == clip  # so a store is not made again


@pytest.mark.parametrize("command", NOT_EMULATED)
def test_any_other_command_is_refused_or_run(folder, command):
    expected, rate = decode(run(command, folder), "x")
    assert read(folder, command)[1].endswith("--run-commands")
    clip, _, found = read(folder, command, run_commands=True)
    assert (clip.command, clip.file, found[1]) == (command, None, rate)
    assert_close(found[0], expected, 0.02 if command.startswith(("sox", "cat")) else 0)  # dither


def test_the_size_that_sox_guesses_for_a_pipe_is_no_fault(folder):
    command = f"{FFMPEG} 6.wav -f wav - | sox -t wav - -t wav -c 1 -"
    found = read(folder, f"true; {command}", run_commands=True)[2][0]
    assert_close(found, read(folder, command)[2][0], 1e-4)
    (folder / "cut.wav").write_bytes((folder / "1.wav").read_bytes()[:9000])
    with pytest.raises(voxmill.DataError, match="cut short"):
        read(folder, "sox cut.wav -t wav - vol 0.5", run_commands=True)


def test_sox_keeps_an_mp3s_delay_and_so_is_not_emulated(folder):
    assert "MPEG_LAYER_III in a way of its own" in read(folder, "sox 2.mp3 -t wav -")[1]


def test_sph2pipe_ignores_the_channel_of_a_mono_file(folder):
    assert_close(read(folder, "sph2pipe -f wav -c 2 1.wav")[2][0], read(folder, "cat 1.wav")[2][0])


def test_a_segments_channel_is_one_of_the_commands_output(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.stack([voice(n, RATE, RATE) for n in range(3)], 1), RATE)
    write_list(tmp_path, ["u a 0 1 0"], "segments")
    for command in ("sox a.wav -t wav -c 1 -", f"{FFMPEG} a.wav -ac 1 -f wav -"):
        expected = decode(run(command, tmp_path), "x")[0]
        assert_close(read(tmp_path, command, run_commands=True)[2][0], expected, 1e-4)


def test_a_file_that_needs_av_is_left_to_its_command(tmp_path, monkeypatch):
    """Each list's commands run in its own folder. A file that is cut short stays rejected."""
    for number, name in enumerate(("one", "two; b")):
        (folder := tmp_path / "in" / name).mkdir(parents=True)
        soundfile.write(folder / "cut.wav", voice(number, RATE, RATE), RATE)
        run(f"{FFMPEG} cut.wav -c:a alac a.m4a", folder)
        (folder / "cut.wav").write_bytes((folder / "cut.wav").read_bytes()[:20_000])
        lines = [f"{file[0]}{number} {FFMPEG} {file} -f wav - |" for file in ("a.m4a", "cut.wav")]
        write_list(folder, lines, "wav.scp")
    recipe = voxmill.recipe("hifigan")
    expected = voxmill.prepare(tmp_path / "in", tmp_path / "with", recipe)
    monkeypatch.setitem(sys.modules, "av", None)
    problems = read_corpus(tmp_path / "in").problems(needs_text=False)
    assert all("extra 'av'" in each and "--run-commands" in each for each in problems.values())
    store = voxmill.prepare(tmp_path / "in", tmp_path / "without", recipe, run_commands=True)
    assert (store.ids, len(problems)) == (["a0", "a1"], 2)
    assert ["cut short" in each["reason"] for each in store.rejected] == [True, True]
    for name in store.ids:
        assert_close(store[name]["mel"], expected[name]["mel"])
