import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import voxmill
from voxmill.dsp._ragged import Ragged, RaggedChain, WordNumberer, icefall_order, words_to_tokens

SPACES = [chr(code) for code in range(0x3100) if chr(code).isspace()]
LETTERS = "ab\x01\x1b!é\u00a1\u200b\u2030\u3001東😀"
ROWS = st.lists(st.lists(st.integers(0, 6), max_size=9), min_size=7, max_size=20)


def as_lists(ragged):
    return [row.tolist() for row in np.split(ragged.values, ragged.bounds[1:])[:-1]]


def assert_numbered_as_python_would(blocks):
    numberer, numbers = WordNumberer(), {}
    for block in blocks:
        lines = [line.decode().split() for line in block.encode().splitlines()]
        expected = [[numbers.setdefault(word, len(numbers)) for word in line] for line in lines]
        assert as_lists(numberer.number(block.encode())) == expected
    bounds, letters = numberer.spellings()
    assert [word.tobytes().decode() for word in np.split(letters, bounds[1:])[:-1]] == list(numbers)


@given(
    st.lists(
        st.lists(st.text(LETTERS, max_size=20) | st.sampled_from([*SPACES, " ", "\r\n"])),
        max_size=3,
    )
)
def test_words_are_those_of_str_split(blocks):
    assert_numbered_as_python_would(map("".join, blocks))


@pytest.mark.slow
def test_the_table_of_words_grows():
    random = np.random.default_rng(0)
    words = [
        f"{n:0{n % 30}}" + " \n"[n % 7 == 0]
        for n in random.integers(300_000, size=400_000).tolist()
    ]
    assert_numbered_as_python_would(["".join(words[:1000]), "".join(words)])


@given(ROWS, ROWS, st.lists(st.integers(0, 6)))
def test_taking_and_spelling_out_rows(sentences, words, chosen):
    taken = RaggedChain(
        [Ragged.of(sentences[:2]), Ragged.of(sentences[2:5]), Ragged.of(sentences[5:])]
    ).take(np.array(chosen))
    assert as_lists(taken) == [sentences[row] for row in chosen]
    expected = [[token for word in sentences[row] for token in words[word]] for row in chosen]
    assert as_lists(words_to_tokens(taken, Ragged.of(words))) == expected
    assert taken.sums(Ragged.of(words).lengths).tolist() == [len(row) for row in expected]


@pytest.mark.parametrize("word", [-1, 2])
def test_an_index_out_of_range_is_an_error_and_never_a_read(word):
    table = Ragged.of([[1], [2]])
    for work in (
        lambda r: words_to_tokens(r, table),
        lambda r: r.sums(table.lengths),
        lambda r: RaggedChain([table]).take(r.values),
    ):
        with pytest.raises(voxmill.DataError):
            work(Ragged.of([[0, word]]))


@pytest.mark.parametrize("size", [2, 16, 17, 100, 3000, 30_000])
def test_ties_fall_as_in_pytorchs_sort(size):
    random, rising = np.random.default_rng(size), np.arange(size)
    pipe = np.minimum(rising, rising[::-1])  # splits badly, down to the heapsort
    for lengths in (
        random.integers(40, size=size),
        rising // 3,
        pipe // 2,
        -pipe // 2 + size,
        np.roll(rising // 2, 1),
    ):
        if (np.diff(lengths) > 0).any():
            expected = torch.sort(torch.tensor(lengths, dtype=torch.int32), descending=True).indices
            assert icefall_order(lengths).tolist() == expected.tolist()
