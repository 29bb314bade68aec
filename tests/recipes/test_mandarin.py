"""FastPitch's symbol set for Mandarin and English."""

import pypinyin
import pytest
from hypothesis import given
from hypothesis import strategies as st

import voxmill
from support import add_clip, write_list
from voxmill._text.fastpitch import sounds_of
from voxmill.compat.fastpitch import TTSDataset

MANDARIN = voxmill.recipe("fastpitch", {"text.symbols": "english_mandarin_basic"})
# What FastPitch's own text processor gives, at commit 729963dd with pypinyin 0.47.1.
RECORDED = {
    "你好，世界。": "175 166 198 165 153 198 201 183 166 199 171 167 199 202",
    "我想听 taylor swift 的歌": "191 176 198 192 166 152 198 184 169 196 57 38 62 49 52 55 11 56 "
    "60 46 43 57 157 158 200 164 158 196",
    "女儿略微绿了": "175 188 198 148 162 197 173 189 199 191 159 196 173 188 199 173 158 200",
    "全军覆没？！": "180 188 151 197 171 190 196 163 185 199 174 176 199",
    "《书》花了$5": "218 183 185 196 219 165 185 149 196 173 158 200 43 46 59 42 11 41 52 49 49 38 "
    "55 56",
    "爱ＡＢ２小熊": "148 150 199 38 7 39 7 11 57 60 52 192 166 153 198 192 166 177 197",
}


@pytest.mark.parametrize("text", RECORDED)
def test_ids_are_fastpitchs(text):
    assert MANDARIN.encode(text) == [int(number) for number in RECORDED[text].split()]


def test_the_english_ids_come_first_so_a_checkpoint_carries_over():
    english = voxmill.recipe("fastpitch")
    assert (MANDARIN.symbols[:148], len(MANDARIN.symbols)) == (english.symbols, 220)
    assert MANDARIN.encode("Dr. Li, {HH AY1}!") == english.encode("Dr. Li, {HH AY1}!")


def test_what_crashes_fastpitch_is_read():
    read = MANDARIN.decode(MANDARIN.encode("嗯，“鞥”。ok {HH AY1}"))
    assert read == "{N EN 2}，“{^ ENG 1}”。ok {HH AY1}"


@given(st.characters(min_codepoint=0x4E00, max_codepoint=0x9FA5))
def test_a_syllables_sounds_are_symbols_and_spell_its_pinyin(character):
    for syllable in pypinyin.lazy_pinyin(character, pypinyin.Style.TONE3, errors="ignore"):
        *sounds, tone = sounds_of(syllable)
        assert {f"#{each}" for each in (*sounds, tone)} <= set(MANDARIN.symbols)
        if set(syllable) & set("aeiouv"):
            spelled = "".join(sounds).lstrip("^").lower() + tone.strip("5")
            assert spelled.replace("v", "u") == syllable.replace("v", "u")


def test_a_store_and_the_dataset_agree_and_follow_pypinyins_release(tmp_path, monkeypatch, cli):
    add_clip(tmp_path, "a", 0)
    listing = write_list(tmp_path, ["wavs/a.wav|全军覆没？！"], "list.txt")
    command = ("prepare", listing, tmp_path / "s", "--recipe=fastpitch", "--json")
    command += ("--set", "text.symbols=english_mandarin_basic")
    assert "'？' x1, '！' x1" in cli(*command).err
    options = {"load_mel_from_disk": False, "load_pitch_from_disk": False, "p_arpabet": 0}
    dataset = TTSDataset(
        tmp_path,
        listing,
        ["basic_cleaners"],
        80,
        "english_mandarin_basic",
        **options,
        prepend_space_to_text=True,
    )
    assert dataset[0][0].tolist() == [11, *voxmill.open(tmp_path / "s")[0]["tokens"]]
    assert cli(*command).json["computed"].get("tokens", 0) == 0
    monkeypatch.setattr(pypinyin, "__version__", "0.1")
    assert cli(*command).json["computed"]["tokens"] == 1
