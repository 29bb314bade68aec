"""Numbers that could be speakers, and the names of lists' forms that `--layout` takes."""

import pytest

import voxmill
from support import ROOT, add_clip, write_list
from voxmill._corpus.detect import layout_named
from voxmill._corpus.known import known_corpora, list_forms
from voxmill._corpus.layouts import LAYOUTS

SAMPLES = {"a": 17600, "b": 19200}


def listing(folder, numbers, form="wavs/{0}.wav|{1}|The mill turns {0} lot."):
    for name, samples in SAMPLES.items():
        add_clip(folder, name, 0, samples)
    return write_list(folder, [form.format(*row) for row in zip(SAMPLES, numbers, strict=False)])


@pytest.mark.parametrize(
    "numbers",
    [(17600, 19200), (17600,), (798, 871), (69, 76), (35244, 38444)],
    ids=["samples", "one row", "milliseconds", "frames", "bytes"],
)
def test_the_lengths_of_clips_are_not_speakers_unless_the_form_is_named(tmp_path, numbers):
    path = listing(tmp_path, numbers)
    with pytest.raises(voxmill.DataError, match="nothing shows what field 2 is for"):
        voxmill.info(path)
    facts = voxmill.info(path, layout="vits")
    assert (facts["layout"], facts["speakers"]) == ("vits", len(numbers))
    assert facts["understood"]["sample"]["speaker"] == str(numbers[0])


@pytest.mark.parametrize("numbers", [(0, 1), (8, 9), (103, 1034), (225, 226), (225, 225)])
def test_other_numbers_are_speakers(tmp_path, numbers):
    facts = voxmill.info(listing(tmp_path, numbers))
    assert (facts["layout"], facts["speakers"]) == ("vits", len(set(numbers)))


def test_a_named_form_never_makes_a_sentence_the_speaker(tmp_path):
    path = listing(tmp_path, (0, 1), "wavs/{0}.wav|The mill turns {0} lot.|{1}")
    facts = voxmill.info(path, layout="vits")
    assert (facts["layout"], facts["understood"]["sample"]["speaker"]) == ("fastpitch", "0")


def test_every_name_that_is_printed_is_accepted_and_documented():
    printed = {form.label for form in list_forms()} | {each.name for each in known_corpora()}
    assert set(map(layout_named, printed)) == {"list", "known"}
    accepted = [name for own, layout in LAYOUTS.items() for name in (own, *layout.aliases)]
    page = (ROOT / "docs/corpora.md").read_text("utf-8")
    assert [name for name in accepted if f"`{name}`" not in page] == []
