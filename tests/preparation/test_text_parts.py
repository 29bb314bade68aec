"""Plain text in parts: the join's store is, file for file, that of a whole run."""

import gzip
import io
import itertools
import os
import random
import shutil
import signal

import pytest

import voxmill
from support import ROOT, contents, files_of, flip
from voxmill._corpus.plain_text import PlainText
from voxmill._preparation import plain_text
from voxmill._storage import text_files
from voxmill._storage.paths import as_path
from voxmill._store.manifest import read_manifest

sentencepiece = pytest.importorskip("sentencepiece")
MODEL = ROOT / "tests/store/format1_samples/corpus/pieces.model"
KNOWN = {"text.model": MODEL}
CHUNK = 1024


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(text_files, "_BLOCK", CHUNK)


@pytest.fixture
def read_by_join(monkeypatch):
    """The blocks whose words a run without --part has had to find for itself."""
    blocks, real = [], plain_text._read_block
    monkeypatch.setattr(plain_text, "_read_block", lambda *a: blocks.append(a[0]) or real(*a))
    return blocks


def lines_of(seed, count=200, letters="themilwnrs"):
    chance = random.Random(seed)
    words = ["".join(chance.choices(letters, k=chance.randint(1, 6))) for _ in range(300)]
    return [" ".join(chance.choices(words, k=chance.randint(0, 12))) for _ in range(count)]


@pytest.fixture
def text(tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(lines_of(0)) + "\n")
    return tmp_path / "a.txt"


def part(paths, store, number, parts, changes=KNOWN, encoding="utf-8", strict=False):
    text = PlainText(paths if isinstance(paths, list) else [paths], encoding)
    chosen = voxmill.recipe("lm", changes)
    return plain_text.text_part(text, as_path(store), chosen, (number, parts), strict, False)


def join(paths, store, changes=KNOWN, **options):
    chosen = voxmill.recipe("lm", changes)
    return voxmill.prepare(paths, store, chosen, layout="text", progress=False, **options)


def assert_as_whole(store, paths, changes=KNOWN, **options):
    shutil.rmtree(folder := store.path.with_name("whole"), ignore_errors=True)
    join(paths, folder, changes, **options)
    assert read_manifest(store.path).identity == read_manifest(folder).identity
    for inner in ("features", "tables"):
        assert files_of(store.path / inner) == files_of(folder / inner)


FORMS = {  # a mark, how the text is written, and the encoding that the user gives
    "utf-8": ("", "utf-8", "utf-8"),
    "marked": ("\ufeff", "utf-8", "cp1252"),
    "utf-16": ("\ufeff", "utf-16-le", "utf-8"),
    "utf-16-be": ("\ufeff", "utf-16-be", "utf-8"),
    "utf-32-be": ("\ufeff", "utf-32-be", "utf-8"),
    "unmarked": ("", "utf-16-le", "utf-16-le"),
    "gb18030": ("", "gb18030", "gb18030"),
}


@pytest.mark.sweep
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("seed", range(3))
def test_parts_share_out_every_block_and_the_join_reads_none(tmp_path, read_by_join, form, seed):
    (mark, written, given), chance = FORMS[form], random.Random(f"{form}{seed}")
    paths, lines = [tmp_path / f"{split}.txt" for split in ("train", "valid")], []
    for path in paths:
        # U+0A0D has the bytes of line ends in UTF-16, and U+1F600 takes two of its units.
        own = ["the", *lines_of(chance.random(), chance.randint(1, 150), "themil\u0a0dé😀"), "mill"]
        end = chance.choice(["\n", "\r\n", "\r"])
        data = (mark + end.join(own) + chance.choice([end, ""])).encode(written)
        path.write_bytes(gzip.compress(data) if chance.random() < 0.3 else data)
        lines += own
    parts = chance.randint(1, 9)
    reports = [part(paths, tmp_path / "s", n + 1, parts, encoding=given) for n in range(parts)]
    assert sum(report.utterances for report in reports) == len(lines)
    assert not (tmp_path / "s/manifest.json").exists()
    store = join(paths, tmp_path / "s", encoding=given)
    assert read_by_join == []
    model = sentencepiece.SentencePieceProcessor(str(MODEL))
    expected = [[n for word in line.split() for n in model.encode(word)] for line in lines]
    assert [row["tokens"].tolist() for row in store] == expected
    assert_as_whole(store, paths, encoding=given)


def test_a_part_reads_only_its_share_and_one_chunk(tmp_path, monkeypatch):
    (text := tmp_path / "a.txt").write_text("\n".join(lines_of(0, 2000)), "utf-16")
    sizes, real = [], io.open

    class Counted(io.FileIO):
        def readinto(self, buffer):
            sizes.append(super().readinto(buffer))
            return sizes[-1]

    def opened(path, *arguments, **options):
        if path == text:
            return io.BufferedReader(Counted(path), 16)
        return real(path, *arguments, **options)

    monkeypatch.setattr(io, "open", opened)
    for number in (1, 5, 8):
        sizes.clear()
        assert 200 < part(text, tmp_path / "s", number, 8).utterances < 300
        assert -CHUNK <= sum(sizes) - text.stat().st_size / 8 <= 2 * CHUNK + 32


def test_the_join_learns_the_model_and_then_parts_encode(text, tmp_path, read_by_join, monkeypatch):
    changes = {"text.vocabulary_size": 30}
    for number in (1, 2):
        part(text, tmp_path / "s", number, 2, changes)
    store = join(text, tmp_path / "s", changes)
    assert read_by_join == []
    assert_as_whole(store, text, changes)
    text.write_text("\n".join(lines_of(1)))
    for number in (1, 2):
        part(text, store.path, number, 2, changes)
    monkeypatch.setattr(plain_text, "_encode", None)
    tokens = [row["tokens"].tolist() for row in join(text, store.path, changes)]
    assert tokens == [store.recipe.encode(line) if line else [] for line in lines_of(1)]


def test_the_join_does_what_is_missing_damaged_or_changed(text, tmp_path, read_by_join):
    first = part(text, tmp_path / "s", 1, 2)
    again = part(text, tmp_path / "s", 1, 2)
    assert (first.computed, again.computed) == ({"tokens": again.utterances}, {"tokens": 0})
    kept = sorted(tmp_path.glob("s/features/*/*"))
    flip(kept[0], 900)
    assert 0 < part(text, tmp_path / "s", 1, 2).computed["tokens"] < first.utterances
    flip(kept[1], 900)
    blocks = len(list(text_files.read_blocks(text)))
    store = join(text, tmp_path / "s")
    assert len(read_by_join) == blocks - len(kept) + 1
    assert_as_whole(store, text)

    part(text, tmp_path / "t", 1, 1)
    status = text.stat()
    text.write_bytes(text.read_bytes().replace(b"t", b"h", 1))
    os.utime(text, ns=(status.st_atime_ns, status.st_mtime_ns))
    read_by_join.clear()
    store = join(text, tmp_path / "t")
    assert len(read_by_join) == 1
    assert_as_whole(store, text)


UPPER, LEARNT = {"text.upper_case": True}, {"text.vocabulary_size": 30}


@pytest.mark.parametrize(
    ("of_part", "of_join", "is_used"),
    [
        (KNOWN, LEARNT, True),  # its words, but not its tokens
        (KNOWN | UPPER, KNOWN, False),
        (KNOWN, KNOWN | UPPER, False),
        (LEARNT | UPPER, LEARNT | UPPER, False),
        (KNOWN | UPPER, KNOWN | UPPER, True),
        (KNOWN | {"text.spell_out": True}, KNOWN | {"text.spell_out": True}, True),
    ],
)
def test_work_is_used_only_if_settings_allow(
    text, tmp_path, read_by_join, of_part, of_join, is_used
):
    part(text, tmp_path / "s", 1, 1, of_part)
    store = join(text, tmp_path / "s", of_join)
    assert (not read_by_join) == is_used
    assert_as_whole(store, text, of_join)


def test_a_function_that_has_come_to_give_other_words_is_noticed(text, tmp_path):
    (knob := tmp_path / "knob").write_text("the")
    changes = KNOWN | {"text.function": lambda line: f"{knob.read_text()} {line}"}
    part(text, tmp_path / "s", 1, 1, changes)
    knob.write_text("mill")
    assert_as_whole(join(text, tmp_path / "s", changes), text, changes)


@pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")
def test_a_killed_part_keeps_its_finished_blocks(text, tmp_path):
    whole = part(text, tmp_path / "other", 1, 1)
    if not (child := os.fork()):
        calls, real = itertools.count(), os.replace
        os.replace = lambda *a: real(*a) if next(calls) < 3 else signal.raise_signal(signal.SIGKILL)
        try:
            part(text, tmp_path / "s", 1, 1)
        finally:
            os._exit(0)
    assert os.WIFSIGNALED(os.waitpid(child, 0)[1])
    done = sum(block.count(b"\n") for block in list(text_files.read_blocks(text))[:3])
    assert part(text, tmp_path / "s", 1, 1).computed["tokens"] == whole.utterances - done
    assert_as_whole(join(text, tmp_path / "s"), text)


def test_clean_keeps_a_parts_files_for_a_while_and_then_removes_them(text, tmp_path):
    store = join(text, tmp_path / "s")
    before = files_of(store.path / "features")
    part(text, store.path, 1, 2)
    assert voxmill.clean(store.path).unfinished_kept > 0
    assert voxmill.clean(store.path, keep_days=0).freed > 0
    assert files_of(store.path / "features") == before


@pytest.mark.parametrize("changes", [KNOWN, LEARNT])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_part_names_the_line_that_is_not_text(text, tmp_path, changes, encoding):
    text.write_bytes(text.read_bytes() + b"the \x81 mill\n")
    part(text, tmp_path / "s", 1, 2, changes, encoding)
    with pytest.raises(voxmill.DataError, match="line 201: the byte 0x81"):
        part(text, tmp_path / "s", 2, 2, changes, encoding)


def test_a_strict_part_refuses_what_the_model_lacks(text, tmp_path):
    text.write_text("the mill\nthe café\n", "utf-8")
    for _ in range(2):  # the second time from what the first has kept
        with pytest.raises(voxmill.DataError, match="as in 'café'"):
            part(text, tmp_path / "s", 1, 1, strict=True)


def test_lines_longer_than_a_chunk_are_joined_rightly(text, tmp_path):
    lines = lines_of(0)
    lines[60:140] = [" ".join(lines[60:140])]
    text.write_text("\n".join(lines))
    for number in range(1, 6):
        part(text, tmp_path / "s", number, 5)
    assert_as_whole(join(text, tmp_path / "s"), text)


@pytest.mark.heavy
def test_parts_in_a_bucket(s3_server, bucket, text, tmp_path, read_by_join):
    s3_server.client().pipe_file(f"{bucket}/a.txt", text.read_bytes())
    for number in (2, 1):
        part(as_path(f"{bucket}/a.txt"), f"{bucket}/s", number, 2)
    store = join(f"{bucket}/a.txt", f"{bucket}/s")
    assert read_by_join == []
    assert contents(store) == contents(whole := join(text, tmp_path / "s"))
    assert len(s3_server.client().find(f"{bucket}/s/features")) == len(
        files_of(whole.path / "features")
    )
