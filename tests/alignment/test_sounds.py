import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

import voxmill
from support import needs_espeak
from voxmill._alignment.aligning import Alignment
from voxmill._alignment.sounds import Kind, script_of
from voxmill._alignment.words import tiers, written_words
from voxmill._recipes.recipe import settings_of
from voxmill._text.encoder import SubwordEncoder

GAPS = {Kind.SPACE: "_", Kind.PUNCTUATION: ",", Kind.EDGE: "#"}


def units(pieces):
    script = script_of(pieces)
    return " ".join(
        GAPS.get(kind) or label for kind, label in zip(script.kinds, script.labels, strict=True)
    )


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ('"It\'s so-so," he said.', "# I t s _ s o _ s o , h e _ s a i d #"),
        ("hˈaɪ, ðˈiːz", "# h ˈa ɪ , ð ˈiː z #"),
        (["{HH}", "{AY1}", " ", "o", ""], "# HH AY1 _ o #"),
        ("ni3 hao214 12%", "# n i3 _ h a o214 _ 1 2 % #"),
        ("an mp3 file", "# a n _ m p 3 _ f i l e #"),
        (["i", "{3}", "{5} ", "a", "{1}", " ", "b", " ", "c"], "# i35 _ a1 _ b _ c #"),
        ("你好，こん", "# n i _ h a o , k o n #"),
        ("한글", "# h a n g e u l #"),
        ("e\u0301t\u00e9 ɛyɔ", "# e\u0301 t \u00e9 _ ɛ y ɔ #"),
        ("कि", "# क ि #"),
        ([" the", " ca", "t,", " a"], "# t h e _ c a t , a #"),
    ],
)
def test_tokens_become_sounds_and_gaps(pieces, expected):
    assert units(pieces) == expected


def test_a_sound_keeps_its_name_whatever_its_stress_case_or_accent():
    for pieces in ("eéEˈeː", ["{AH0}", "{AH1}", "{AH}"]):
        script = script_of(pieces)
        assert len(set(script.names[1:-1])) == 1
        assert len(set(script.variants[1:-1])) == 3
    assert list(script_of("мышка").kinds[1:-1]) == list(script_of("myska").kinds[1:-1])
    kinds = script_of(["{SH}", "{TH}", "{T}", "{NG}", "{JH}", "{Y}", "{ER0}"]).kinds[1:-1]
    assert list(kinds) == list(script_of("ʃθtŋʤjɚ").kinds[1:-1])


def evenly(pieces, frames_a_unit=10):
    script = script_of(pieces)
    return Alignment(script, frames_a_unit * np.arange(1.0, len(script.kinds) + 1), 1)


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ("a b", [20, 10, 20]),
        ('"a," b.', [10, 10, 10, 0, 0, 10, 10]),
        ("ˈaː b", [0, 20, 0, 10, 20]),
        (["", "a", "", " ", "", "b", ""], [10, 10, 0, 10, 0, 10, 10]),
        ("你好", [40, 40]),
    ],
)
def test_a_pause_goes_to_punctuation_then_a_space_then_a_blank_then_a_sound(pieces, expected):
    alignment = evenly(pieces)
    assert alignment.durations(np.arange(alignment.ends[-1]) + 0.5).tolist() == expected


PIECES = st.text(max_size=3) | st.sampled_from(
    ["", " ", ",", "a", "t", "ˈ", "ː", "1", "{AH0}", "好"]
)


@given(st.lists(PIECES, min_size=1, max_size=20), st.integers(1, 60), st.integers(0, 99))
def test_durations_share_out_the_frames_whatever_the_tokens(pieces, frames, seed):
    script = script_of(["a", *pieces] if seed % 2 else [*pieces, "a"])
    assert script.is_gap[[0, -1]].all()
    assert not (script.is_gap[1:] & script.is_gap[:-1]).any()
    assert (np.diff(script.tokens) >= 0).all()
    ends = np.sort(np.random.default_rng(seed).uniform(0, frames, len(script.kinds)))
    durations = Alignment(script, ends, 1).durations(np.arange(frames) + 0.5)
    assert (len(durations), durations.sum()) == (len(pieces) + 1, frames)
    assert durations.min() >= 0
    spoken = np.unique(script.tokens[~script.is_gap])
    assert len(spoken) > frames or durations[spoken].min() > 0


def test_words_are_cut_as_they_are_written():
    text = '"Forty-two," he said—it\'s,5% (i.e. $3,000) … 你好。{HH AY1}'
    assert written_words(text) == [
        "Forty",
        "two",
        "he",
        "said",
        "it's",
        "5%",
        "i.e",
        "$3,000",
        "你",
        "好",
        "{HH AY1}",
    ]


def test_words_that_a_front_end_joins_or_expands_keep_their_own_sounds():
    alone = {"Of": "ˈʌv", "the": "ðˈiː", "21": "twˈɛnti wˈʌn", "far": "fˈɑː", "off": "ˈɒf"}
    alignment = evenly("ʌvðə twˈɛnti wˈʌn fˈɑːɹ ˈɒf")
    found = tiers(alignment, "Of the 21 far off.", lambda word: script_of(alone[word]))
    within = [
        (word, "".join(label for at, _, label in found["phones"] if start <= at < end))
        for start, end, word in found["words"]
    ]
    expected = {"of": "ʌv", "the": "ðə", "21": "twˈɛntiwˈʌn", "far": "fˈɑːɹ", "off": "ˈɒf"}
    assert within == list(expected.items())


@needs_espeak
def test_espeaks_retroflexes_and_tones_stay_within_their_syllables():
    text = settings_of(
        voxmill.recipe("tts", {"text.front_end": "espeak", "text.language": "cmn"})
    ).text
    spelled = text.spell("shi2 ri4.")
    assert spelled.count(".") > 1
    encoder = replace(text, vocabulary=("<pad>", "<unk>", *set(spelled))).encoder()
    assert units(encoder.pieces(encoder.look_up(spelled, []))) == "# s ˈi35 _ ʐ ˈi51 #"


class Bytes(SubwordEncoder):
    """A tokeniser of single bytes, in which 0 is a special token."""

    def decode(self, ids):
        return bytes(filter(None, ids)).decode(errors="replace")


@given(st.integers(0, 6), st.text(st.sampled_from("a é广😀"), max_size=12))
def test_a_character_in_several_tokens_goes_to_its_last(specials, text):
    pieces = Bytes(()).pieces([0] * specials + [*text.encode()])
    expected = [piece for c in text for piece in [""] * (len(c.encode()) - 1) + [c]]
    assert pieces == [""] * specials + expected
