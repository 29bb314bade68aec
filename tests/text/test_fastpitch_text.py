"""FastPitch's front end, beside what FastPitch itself gives."""

import gzip
import json
import re
import string

import pytest
from hypothesis import given
from hypothesis import strategies as st

import voxmill
from support import reference, shared
from voxmill._text.cleaners import RULE
from voxmill._text.numbers import cardinal, ordinal

LETTERS = voxmill.recipe("fastpitch")
DICTIONARY = """;;; a comment
CAT  K AE1 T
THE  DH AH0
THE(1)  DH IY0
LEAD  L IY1 D
POLISH  P AA1 L IH0 SH
ODD  XX D
O'CL  OW1
"""


def read(text, recipe=LETTERS):
    return recipe.decode(recipe.encode(text))


@pytest.fixture
def phones(tmp_path):
    (tmp_path / "dict").write_text(DICTIONARY)
    (tmp_path / "heteronyms").write_text("lead\nPolish\n")
    files = {"text.dictionary": tmp_path / "dict", "text.heteronyms": tmp_path / "heteronyms"}
    return voxmill.recipe("fastpitch", files)


@pytest.mark.parametrize("table", [True, False], ids=["table", "rule"])
def test_every_reference_case_matches(lexicon, table):
    cases = [json.loads(line) for line in reference("text_cases.jsonl").read_text().splitlines()]
    given = {"text.transliteration": reference("transliteration.json.gz")} if table else {}
    letters, phones = (voxmill.recipe("fastpitch", given | more) for more in ({}, lexicon))
    assert len(cases) == 298
    unsure = []
    for case in cases:
        notices = []
        cleaned = letters._front_end.clean(case["text"], notices)
        if any(kind == "unsure" for kind, _ in notices):
            unsure.append(case["text"])
            continue
        assert cleaned == case["cleaned"]
        assert phones._front_end.pronounce(cleaned, []) == case["arpabet"]
        assert letters.encode(case["text"]) == case["ids_p0"]
        assert phones.encode(case["text"]) == case["ids_p1"]
    assert len(unsure) == (0 if table else 3)  # Cyrillic and Greek, Japanese, and pictures


def test_the_rule_agrees_with_the_table_wherever_it_answers(transliteration_table):
    assert {character: transliteration_table.get(character, "") for character in RULE} == RULE
    assert set(RULE) >= {*map(chr, range(0xA0, 0x17F)), *"‘’“”–—…€"}


def test_all_of_lj_speech_is_within_the_rule():
    text = gzip.decompress(shared("corpora/text/ljs_audio_text.txt.gz").read_bytes()).decode()
    assert {character for character in text if not character.isascii()} <= set(RULE)


def test_the_symbol_sets_are_fastpitchs():
    for name, symbols in json.loads(reference("symbols.json").read_text()).items():
        assert list(voxmill.recipe("fastpitch", {"text.symbols": name}).symbols) == symbols


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Dr. Ash paid $2,000.50.", "doctor ash paid two thousand dollars, fifty cents."),
        ("£1 or €0.01", "one pound or one cent"),
        ("$1.5b, $1200.0m", "one point five billion dollars, twelve hundred million dollars"),
        ("the 22nd at 9:15pm", "the twenty-second at nine fifteen p.m."),
        ("3020 3120", "three thousand and twenty three thousand one hundred and twenty"),
        ("1gb, 2GB, 3kHz", "one gigabyte, two gigabytes, three kilohertz"),
        ("a 2x3.5m rug", "a two by three point five meter rug"),
        ("A320 B747s", "a three twenty b seven hundred and forty sevens"),
        ("George III & the UN", "george three and the u.n."),
        ("Zoë’s Größe", "zoe's groesse"),
        ("say {K AE1 T}", "say {K AE1 T}"),
    ],
)
def test_readings(text, expected):
    assert read(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("10100", "one hundred and one hundred"),
        ("0.05", "zero point five"),
        ("$2.5", "two dollars, five cents"),
        ("1,234", "twelve thirty four"),
        ("1/2", "one two"),
        ("6s", "sixs"),
        ("XI MIX", "x.i. ten oh nine"),
        ("5mmol", "five millimetersol"),
        ("7 am, No. 11", "seven am, no. eleven"),
        ("STOP", "s.t.o.p."),
        ("Æsop", "a.e.'sop"),
        ("2½", "two"),
        ("one—two", "onetwo"),
    ],
)
def test_misreadings_that_checkpoints_depend_on_are_kept(text, expected):
    """FastPitch misreads these numbers and words."""
    assert read(text) == expected


def test_an_underscore_is_still_the_padding_id():
    assert LETTERS.encode("a_b")[1] == 0


def test_pronunciation_and_its_kept_gaps(phones):
    """FastPitch always adds Z for a plural, and never converts a word with two pronunciations."""
    assert read("Cat, cats, cat's", phones) == "{K AE1 T}, {K AE1 T Z}, {K AE1 T Z}"
    assert read("the lead leads odd", phones) == "the lead leads odd"
    assert read("Polish o'clock", phones) == "{P AA1 L IH0 SH} {OW1}ock"
    assert read("cat", voxmill.recipe(phones, {"text.phoneme_probability": 0})) == "cat"


def test_a_later_cmudict_and_other_line_ends_read_alike(tmp_path):
    (tmp_path / "d").write_bytes(b"cat K AE1 T # animal\r\nthe DH AH0\r\nthe(2) DH IY0\r\n")
    recipe = voxmill.recipe("fastpitch", {"text.dictionary": tmp_path / "d"})
    assert read("the cat", recipe) == "the {K AE1 T}"


@pytest.mark.parametrize(
    ("cleaner", "expected"),
    [
        ("english_cleaners", "mister oe, two by four ok"),
        ("transliteration_cleaners", "mr. oe, x ok"),
        ("basic_cleaners", "mr. , x ok"),
    ],
)
def test_the_other_cleaners(cleaner, expected):
    assert (
        read("Mr.  Ö, 2x4 OK", voxmill.recipe("fastpitch", {"text.cleaner": cleaner})) == expected
    )


def test_what_crashed_fastpitch_is_read_digit_by_digit():
    """FastPitch fails on over 36 digits, and on an amount with two dots and a magnitude."""
    assert read("1" + "23" * 20) == "one" + " two three" * 20
    assert read("$1.2.3m") == "one point two point three million dollars"
    assert read("7" * 5000).split() == ["seven"] * 5000
    assert read("$" + "7" * 5000 + "." + "7" * 5000).count("seven") == 10000


def test_characters_beyond_the_rule_are_reported_until_a_table_covers_them(tmp_path):
    with pytest.warns(UserWarning, match="'д', 'а'.*text.transliteration"):
        assert read("да yes") == " yes"
    (tmp_path / "t.json").write_text('{"д": "d", "а": "a"}', "utf-8")
    assert (
        read("да é", voxmill.recipe("fastpitch", {"text.transliteration": tmp_path / "t.json"}))
        == "da "
    )


@pytest.mark.parametrize(
    ("key", "content", "message"),
    [
        ("text.dictionary", "<html>Not found</html>", "holds no pronunciations"),
        ("text.transliteration", "{\n'a'}", "line 2: not JSON"),
        ("text.transliteration", '{"ab": "c"}', "'ab'"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, key, content, message):
    (tmp_path / "file").write_text(content)
    with pytest.raises(voxmill.DataError, match=message):
        voxmill.recipe("fastpitch", {key: tmp_path / "file"}).encode("a")


@given(st.integers(0, 10**36 - 1) | st.integers(0, 5000))
def test_a_cardinal_reads_back_as_its_number(n):
    small = {cardinal(str(k)): k for k in (*range(20), *range(20, 100, 10))}
    scales = "thousand million billion trillion quadrillion quintillion sextillion septillion"
    scales = [*scales.split(), "octillion", "nonillion", "decillion"]
    total = group = 0
    for word in re.findall("[a-z]+", cardinal(str(n)).replace(" and ", " ")):
        if word in scales:
            total, group = total + group * 1000 ** (scales.index(word) + 1), 0
        else:
            group = group * 100 if word == "hundred" else group + small[word]
    assert total + group == n
    assert ordinal(str(n)).endswith(("th", "first", "second", "third"))


@given(st.text(string.printable + "£€₩éÆ—٣²") | st.text())
def test_any_text_encodes_and_nothing_outside_ascii_vanishes_unreported(text):
    notices = []
    ids = LETTERS._front_end.encode(text, notices)
    assert all(0 <= number < 148 for number in ids)
    lost = {c for c in text if c > "\x7f" and not RULE.get(c) and not c.isspace() and c not in "£"}
    assert all(any(c in item for _, item in notices) for c in lost)
