"""Lists with random columns, orders, separators and sizes are read rightly or refused."""

import csv
import random
from collections import Counter

import numpy as np
import pytest
import soundfile

import voxmill
from voxmill._corpus import read_corpus

WORDS = (
    "the a of and mill wheel turns all day grinds fine flour for town bread kettle stove gate was "
    "left open bring two lamps upstairs nobody fed goat today river under bridge runs cold"
).split()
HAN = "水壶在炉子上院的门没有关把两盏灯拿楼今天人喂羊"
VOICES = [["marla", "tobin", "ann"], ["Mary Ann", "John Doe"], ["阿岚", "小川"], ["p225", "p301"]]
VOICES += [["0", "1", "7"], ["1089", "2300"]]
HEADERS = {
    "audio": ["audio", "File Name", "path", "wav", "Datei"],
    "text": ["text", "Transcript", "sentence", "label", "content", "Satz"],
    "speaker": ["speaker", "Speaker ID", "spk"],
    "start": ["start", "begin_time", "Start (s)", "from", "t0", "onset", "seg_start"],
    "end": ["end", "end_time", "End (s)", "to", "t1", "stop", "seg_end"],
}
OTHERS = "language phones samples number duration score gender translation".split()
SECONDS = 9
CLIPS = 60


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lists")
    (folder / "wavs").mkdir()
    for number in range(CLIPS):
        soundfile.write(folder / f"wavs/take{number}.wav", np.zeros(SECONDS * 1000), 1000)
    return folder


def sentence(draw, style):
    if style == "han":
        return "".join(draw.choices(HAN, k=draw.randint(5, 12))) + "。"
    words = draw.choices(WORDS, k=draw.randint(3, 12))
    if style == "prose":
        words[0] = words[0].title() + draw.choice(["", "", ",", ";"])
        return " ".join(words) + draw.choice(".?!")
    return " ".join(words).upper() if style == "upper" else " ".join(words)


def true_rows(draw, is_cut):
    count = draw.choice([4, 4, 4, 5, 8, 20, CLIPS])
    style, voices = draw.choice(["prose", "prose", "lower", "upper", "han"]), draw.choice(VOICES)
    form = draw.choice(["wavs/take{}.wav", "take{}.wav", "take{}"])
    in_a_file = draw.choice([1, 4]) if is_cut else 1
    for at in range(count):
        start = round(2 * (at % 4) + draw.uniform(0, 0.4), 2)
        text = sentence(draw, style)
        yield {
            "clip": f"wavs/take{at // in_a_file}.wav",
            "audio": form.format(at // in_a_file),
            "text": text,
            "speaker": voices[at % len(voices)],
            "start": start,
            "end": round(start + draw.uniform(0.8, 1.5), 2),
            "language": "zh" if style == "han" else "en",
            "phones": " ".join(draw.choices("DH AH0 K EH1 T L IH1 Z".split(), k=len(text))),
            "samples": 1000 * len(text) + 16000 + draw.randrange(999),
            "number": 1500 + at,
            "duration": round(draw.uniform(1, SECONDS), 2),
            "score": round(draw.random(), 3),
            "gender": draw.choice(["male", "female"]),
            "translation": sentence(draw, "prose"),
        }


def write(draw, path):
    """Write a random list, and return the right reading, and the options that would give it."""
    is_cut = draw.random() < 0.3
    rows = list(true_rows(draw, is_cut))
    names = ["audio", "text", *draw.sample(OTHERS, draw.choice([0, 0, 1, 1, 2, 3]))]
    names += ["speaker"] * (draw.random() < 0.6) + ["start"] * is_cut
    draw.shuffle(names)
    if is_cut:
        names.insert(names.index("start") + 1, "end")
    header = [draw.choice(HEADERS.get(name, [name])) for name in names]
    if "." not in rows[0]["audio"]:  # in another language, that line could be a clip's
        header = ["file" if name == "Datei" else name for name in header]
    options = {"columns": [name if name in HEADERS else "-" for name in names]}
    with path.open("w", encoding="utf-8", newline="") as file:
        sheet = csv.writer(file, delimiter=draw.choice("||\t,;"))
        if draw.random() < 0.5:
            sheet.writerow(header)
            options = {"column": {n: h for n, h in zip(names, header, strict=True) if n in HEADERS}}
        sheet.writerows([row[name] for name in names] for row in rows)
    absent = {"speaker": "default", "start": None, "end": None}
    absent = {name: value for name, value in absent.items() if name not in names}
    keys = "clip", "text", "speaker", "start", "end"
    return [tuple((row | absent)[key] for key in keys) for row in rows], options


def read(path, **options):
    corpus = read_corpus(path, **options)
    assert corpus.problems(needs_text=True) == {}
    keys = "audio_file", "text", "speaker", "audio_start", "audio_end"
    return [tuple(map(row.get, keys)) for row in corpus.table.to_pylist()]


@pytest.mark.sweep
@pytest.mark.parametrize("seed", range(6))
def test_a_list_is_read_rightly_or_refused_and_an_option_settles_it(folder, seed):
    outcomes = Counter()
    for number in range(100):
        path = folder / f"list-{seed}.csv"
        expected, options = write(random.Random(f"{seed} {number}"), path)
        written = path.read_text("utf-8")
        try:
            found = read(path)
        except voxmill.DataError as error:
            found = str(error)
        is_refused = isinstance(found, str)
        assert f"--{next(iter(options))} " in found if is_refused else found == expected, written
        outcomes["refused" if is_refused else "read"] += 1
        assert read(path, **options) == expected, written
    assert outcomes["read"] > outcomes["refused"] > 0
