"""The list, and runs of `segment`: again, in parts, after a kill, and on into `prepare`."""

import csv
import shutil
import subprocess
import sys
import time

import pytest
import soundfile

import known_times as known
import voxmill
from long_recordings import read_aloud
from voxmill._segmenting import job


@pytest.fixture
def recordings(tmp_path):
    """Three recordings in a made-up language, of which the first two have scripts."""
    for number, name in enumerate(["ann/one", "bob/one", "three"]):
        talk = read_aloud([known.made_up(n + 8 * number) for n in range(8)], pauses=(0.5, 1))
        talk.write(
            tmp_path / f"recordings/{name}.flac", "\n".join(talk.texts) if number < 2 else None
        )
    return tmp_path / "recordings"


@pytest.fixture
def heard(monkeypatch):
    """The names of the files that have been decoded."""
    names, listen = [], job.listen
    monkeypatch.setattr(job, "listen", lambda *a, **k: names.append(a[1]) or listen(*a, **k))
    return names


def rows_of(folder):
    with (folder / "metadata.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def test_prepare_reads_the_list_even_after_both_folders_have_moved(cli, recordings, tmp_path):
    out = cli("segment", recordings, tmp_path / "clips").out
    rows = rows_of(tmp_path / "clips")
    assert f"metadata.csv: {len(rows)} clips" in out
    assert list(rows[0])[:7] == ["id", "audio", "start", "end", "text", "speaker", "score"]
    assert {(r["recording"], r["speaker"]) for r in rows} == {
        ("ann/one", "ann"),
        ("bob/one", "bob"),
        ("three", ""),
    }
    assert max(path.stat().st_size for path in (tmp_path / "clips").rglob("*.*")) < 10_000
    (moved := tmp_path / "moved").mkdir()
    for name in ("recordings", "clips"):
        shutil.move(tmp_path / name, moved)
    store = voxmill.prepare(moved / "clips", tmp_path / "s", "kaldi-fbank")
    assert store.ids == [row["id"] for row in rows]
    for stored, row in zip(store.table.to_pylist(), rows, strict=True):
        assert stored["seconds"] == pytest.approx(float(row["end"]) - float(row["start"]))
        assert (stored["text"] or "", stored["score"]) == (row["text"], float(row["score"]))


def test_a_text_that_a_spreadsheet_would_run_is_guarded_and_read_back(reading, tmp_path):
    marks = ["- ", "'", '"', "-", "'- "]
    lines = [
        marks[at % len(marks)] + text.replace(",", " |") for at, text in enumerate(reading.texts)
    ]
    folder = reading.write(tmp_path / "recordings/=1+1.wav", "\n".join(lines))
    voxmill.segment(folder, tmp_path / "clips")
    cells = [cell for row in rows_of(tmp_path / "clips") for cell in row.values()]
    assert not any(cell.startswith(("=", "+", "-", "@")) for cell in cells)
    store = voxmill.prepare(tmp_path / "clips", tmp_path / "s", "kaldi-fbank")
    assert store.table["text"].to_pylist() == lines
    assert all(name.startswith("=1+1-") for name in store.ids)


@pytest.mark.slow
def test_a_second_run_works_only_on_what_has_changed(recordings, tmp_path, heard):
    first = voxmill.segment(recordings, tmp_path / "clips")
    assert voxmill.segment(recordings, tmp_path / "clips") == first
    assert len(heard) == 3
    script = recordings / "ann/one.txt"
    script.write_text(script.read_text().upper())
    samples, rate = soundfile.read(recordings / "three.flac")
    soundfile.write(recordings / "three.flac", samples[rate:], rate)
    changed = voxmill.segment(recordings, tmp_path / "clips")
    assert sorted(heard[3:]) == ["ann/one.flac", "three.flac"]
    assert changed == voxmill.segment(recordings, tmp_path / "afresh") != first
    shorter = voxmill.segment(recordings, tmp_path / "clips", min_seconds=1, max_seconds=3)
    assert max(clip["end"] - clip["start"] for clip in shorter.clips) < 3.001


def test_an_edited_list_is_never_replaced(cli, recordings, tmp_path, heard):
    cli("segment", recordings, tmp_path / "clips")
    path = tmp_path / "clips/metadata.csv"
    path.write_bytes(edited := path.read_bytes().replace(b",ann,", b",Anna,"))
    refusal = cli("segment", recordings, tmp_path / "clips", status=2).err
    assert "metadata.csv was changed after voxmill wrote it" in refusal
    assert path.read_bytes() == edited
    path.rename(tmp_path / "mine.csv")
    cli("segment", recordings, tmp_path / "clips")
    assert b",ann," in path.read_bytes()
    assert len(heard) == 3


@pytest.mark.slow
def test_threads_and_parts_give_one_list(cli, recordings, tmp_path, heard):
    voxmill.segment(recordings, tmp_path / "one", jobs=1)
    voxmill.segment(recordings, tmp_path / "three", jobs=3)
    for part in ("1/4", "2/4", "3/4", "4/4"):
        cli("segment", recordings, tmp_path / "parts", "--part", part)
    assert not (tmp_path / "parts/metadata.csv").exists()
    assert len(heard) == 9
    cli("segment", recordings, tmp_path / "parts")
    assert len(heard) == 9
    assert rows_of(tmp_path / "one") == rows_of(tmp_path / "three") == rows_of(tmp_path / "parts")


@pytest.mark.slow
def test_a_killed_run_keeps_the_recordings_that_were_done(recordings, tmp_path, heard):
    for number in range(4):
        talk = read_aloud([known.made_up(100 * number + n) for n in range(12)])
        talk.write(recordings / f"more{number}.flac", "\n".join(talk.texts))
    command = [
        sys.executable,
        "-m",
        "voxmill",
        "segment",
        recordings,
        tmp_path / "clips",
        "--jobs=1",
    ]
    with subprocess.Popen(command) as process:
        while process.poll() is None and not list(tmp_path.glob("clips/.*/*.json")):
            time.sleep(0.005)
        process.kill()
    done = len(list(tmp_path.glob("clips/.*/*.json")))
    found = voxmill.segment(recordings, tmp_path / "clips")
    assert len(heard) == 7 - done < 7
    assert found == voxmill.segment(recordings, tmp_path / "afresh")


def test_progress_counts_the_minutes_of_one_recording(recordings, tmp_path, monkeypatch):
    counts = []
    monkeypatch.setattr(
        "voxmill._base.progress.Progress.advance", lambda self, _: counts.append(self.total)
    )
    read_aloud([known.made_up(n) for n in range(30)]).write(tmp_path / "long/talk.wav")
    voxmill.segment(tmp_path / "long", tmp_path / "clips")
    assert counts == [3, 3, 3]


@pytest.mark.slow
def test_a_named_file_is_cut_with_its_script_and_without_its_neighbours(recordings, tmp_path):
    (recordings / "ann/broken.wav").write_bytes(b"RIFF")
    for given in (["ann/one.flac"], ["ann/one.flac", "ann/one.txt"]):
        found = voxmill.segment([recordings / name for name in given], tmp_path / "clips")
        assert {(clip["recording"], bool(clip["text"])) for clip in found.clips} == {("one", True)}
        assert not found.rejected
    [fault] = voxmill.segment(recordings, tmp_path / "all").rejected
    assert "ann/broken.wav cannot be decoded" in fault


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--min-seconds=-1"], "--min-seconds is -1.0, but must be from 0 to 600"),
        (["--max-seconds=nan"], "--max-seconds is nan"),
        (["--min-seconds=20"], "--max-seconds is 15 and --min-seconds 20"),
        (["--max-seconds=40", "--asr=x"], "from 0 to 30, which is all that a recogniser hears"),
        (["--language=xx-what"], "There is no language 'xx-what'"),
        (["--detector=silreo"], "Did you mean 'silero'?"),
        (["--part=3/2"], "There is no part 3 of 2"),
    ],
)
def test_wrong_options_are_refused_before_any_work(cli, tmp_path, options, message):
    assert message in cli("segment", tmp_path / "r", tmp_path / "clips", *options, status=2).err
    assert not (tmp_path / "clips").exists()


def test_the_list_may_not_lie_among_the_recordings(cli, recordings):
    assert "is among the recordings" in cli("segment", recordings, recordings / "c", status=2).err
    assert "has audio of its own" in cli("segment", *recordings.glob("???"), status=2).err


def test_a_copy_in_another_format_is_cut_once_and_a_namesake_is_not_lost(tmp_path):
    talk, other = (read_aloud([known.made_up(n) for n in range(count)]) for count in (4, 5))
    for reading, name in ((talk, "a.flac"), (talk, "a.wav"), (talk, "b.wav"), (other, "b.flac")):
        reading.write(tmp_path / "r" / name)
    clips = voxmill.segment(tmp_path / "r", tmp_path / "clips").clips
    found = {(clip["recording"], clip["audio"]) for clip in clips}
    assert found == {("a", "../r/a.wav"), ("b", "../r/b.wav"), ("b.flac", "../r/b.flac")}


def test_a_script_that_is_not_read_is_named(cli, tmp_path):
    folder = read_aloud([known.made_up(0)]).write(tmp_path / "recordings/talk.wav")
    (folder / "README.md").touch()
    assert "not read" not in cli("segment", folder, tmp_path / "clips").err
    (folder / "talk.docx").touch()
    said = cli("segment", folder, tmp_path / "clips").err
    assert "talk.wav has no text, and talk.docx beside it is not read" in said


def test_prepare_says_to_segment_an_uncut_recording_and_not_its_clips(cli, reading, tmp_path):
    folder = reading.write(tmp_path / "recordings/talk.flac", "\n".join(reading.texts))
    said = cli("prepare", folder, tmp_path / "whole", "--recipe", "asr").err
    assert "talk.flac lasts" in said
    assert "`voxmill segment RECORDINGS clips/`" in said
    cli("segment", folder, tmp_path / "clips")
    assert (
        "voxmill segment"
        not in cli("prepare", tmp_path / "clips", tmp_path / "s", "--recipe", "asr").err
    )
