"""Running a Hugging Face recogniser on the clips, and comparing its words with the transcripts."""

import logging
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from difflib import SequenceMatcher
from itertools import islice
from typing import Any

import numpy as np

from voxmill._audit.measuring import TAG, Measurements
from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError, require
from voxmill._base.progress import show_progress
from voxmill.dsp._resample import resample

_LONGEST, _SHORTEST = 30, 0.2  # seconds that are heard at once. Whisper takes no more
_TOKENS_A_SECOND = 16  # at most, which ends a model that repeats itself
_MOST_TOKENS = 440

# Thai, Lao, Tibetan, Burmese, Khmer, kana and Han are written without spaces.
_UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
_WORD = re.compile(f"[{_UNSPACED}]|[^\\s{_UNSPACED}]+")
_JOINERS = re.compile(r"['’ʼ]|(?<=\d)[.,](?=\d)")
_LETTERS_A_DIGIT = 8  # at most, when it is written out
_LEAST_MATCH = 2  # characters in a row. Any two texts share single ones
_LEAST_LENGTH = 8  # characters, so that one misheard sound is not most of a word
_CONTEXT = 3  # words on each side of a change

Change = tuple[str, str]  # words of the transcript, and those heard. They are equal if they agree


class Recogniser:
    """A model like Whisper, or a CTC model. Neither pickled weights nor its own code are run."""

    def __init__(self, name: str) -> None:
        self._torch = require("torch", "asr")
        library = require("transformers", "asr")
        try:
            config = library.AutoConfig.from_pretrained(name, trust_remote_code=False)
            self._generates = config.is_encoder_decoder
            kind = library.AutoModelForSpeechSeq2Seq if self._generates else library.AutoModelForCTC
            model = kind.from_pretrained(name, use_safetensors=True, trust_remote_code=False)
            self._extractor, self._tokeniser = (
                each.from_pretrained(name, trust_remote_code=False)
                for each in (library.AutoFeatureExtractor, library.AutoTokenizer)
            )
        except Exception as error:  # transformers and its hub raise many types
            reason = (str(error).strip() or type(error).__name__).splitlines()[0]
            raise UsageError(
                f"Cannot load the recogniser {name!r} ({reason}). Give the name or folder of a "
                "Whisper or CTC model with safetensors weights, such as openai/whisper-small."
            ) from None
        on_gpu = self._torch.cuda.is_available()
        self._model = model.to("cuda" if on_gpu else "cpu", self._torch.float32).eval()
        self.rate: int = self._extractor.sampling_rate
        # Padding changes what many CTC models hear. Whisper pads every clip anyway.
        self.batch_size = (16 if on_gpu else 4) if self._generates else 1

    def __call__(self, clips: list[Array]) -> list[str]:
        options: dict[str, Any] = {"sampling_rate": self.rate, "return_tensors": "pt"}
        if not hasattr(self._extractor, "n_samples"):  # Whisper's has a fixed length
            options["padding"] = True
        if self._generates:
            options["return_attention_mask"] = True
        inputs = self._extractor(clips, **options).to(self._model.device)
        with self._torch.inference_mode():
            if not self._generates:
                return list(self._tokeniser.batch_decode(self._model(**inputs).logits.argmax(-1)))
            most = 16 + int(_TOKENS_A_SECOND * max(map(len, clips)) / self.rate)
            with _only_errors():
                ids = self._model.generate(**inputs, max_new_tokens=min(most, _MOST_TOKENS))
                return list(self._tokeniser.batch_decode(ids, skip_special_tokens=True))


@contextmanager
def _only_errors() -> Iterator[None]:
    """Keep transformers from repeating, for every batch, advice that a user cannot take."""
    log = logging.getLogger("transformers")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


def cut_at_pauses(samples: Array, rate: int) -> Iterator[Array]:
    """Cut audio into stretches that can be heard at once, at the quietest moments."""
    longest, hop = _LONGEST * rate, rate // 5
    while len(samples) > longest:
        late = samples[longest // 2 : longest]
        power = np.square(late[: len(late) // hop * hop]).reshape(-1, hop).sum(axis=1)
        cut = longest // 2 + int(power.argmin()) * hop + hop // 2
        yield samples[:cut]
        samples = samples[cut:]
    yield np.pad(samples, (0, max(0, int(_SHORTEST * rate) - len(samples))))


def listen(found: Measurements, recogniser: Recogniser, *, progress: bool) -> None:
    """Fill in what was heard, and its disagreement, for each row with speech and a text."""
    rows = np.flatnonzero((found["letters"] > 0) & ~np.isnan(found.of_speech("rate")))
    heard = defaultdict(list)

    def stretches() -> Iterator[tuple[int, Array]]:
        with closing(found.source.readers(rows)) as readers:
            for row, read in readers:
                samples, rate, _ = read()
                resampled = resample(samples, rate, recogniser.rate)
                for piece in cut_at_pauses(resampled, recogniser.rate):
                    yield row, piece
                counter.advance(len(samples) / rate)

    with show_progress("Listening", len(rows), enabled=progress) as counter:
        waiting = stretches()
        while batch := list(islice(waiting, recogniser.batch_size)):
            for (row, _), text in zip(batch, recogniser([clip for _, clip in batch]), strict=True):
                heard[row].append(text.strip())
    for row, parts in heard.items():
        found.heard[row] = " ".join(parts)
        found["disagreement"][row] = compare(found.texts[row], found.heard[row])[0]


def words_of(text: str) -> list[str]:
    """Return words without case or punctuation. Without spaces, each character is one."""
    text = _JOINERS.sub("", unicodedata.normalize("NFKC", TAG.sub(" ", text)).casefold())
    return _WORD.findall("".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in text))


def compare(written: str, heard: str) -> tuple[float, list[Change]]:
    """Return the share of characters that differ, and the two texts side by side.

    Words are aligned first, and those left over by their characters, so another spelling or
    spacing costs little. Digits on one side stand for any words on the other.
    """
    first, second = words_of(written), words_of(heard)
    changes, wrong = [], 0
    for _, a, b, c, d in SequenceMatcher(None, first, second, autojunk=False).get_opcodes():
        cost = _cost(first[a:b], second[c:d])
        changes.append((" ".join(first[a:b]), " ".join(second[c:d] if cost else first[a:b])))
        wrong += cost
    longest = max(sum(map(len, first)), sum(map(len, second)), _LEAST_LENGTH)
    return min(1, wrong / longest), changes


def _cost(first: list[str], second: list[str]) -> int:
    a, b = sorted(("".join(first), "".join(second)), key=_digits)
    if a == b:
        return 0
    spelled = 0
    if a and _digits(b) and not _digits(a):
        spelled = _LETTERS_A_DIGIT * _digits(b)
        b = re.sub(r"\d", "", b)
    blocks = SequenceMatcher(None, a, b, autojunk=False).get_matching_blocks()
    shared = sum(block.size for block in blocks if block.size >= _LEAST_MATCH)
    return max(len(a) - spelled - shared, len(b) - shared)


def _digits(text: str) -> int:
    return sum(map(str.isdecimal, text))


def word_diff(changes: list[Change]) -> str:
    """Write changes as `git diff --word-diff` does: "the [-written-] {+heard+} word"."""
    parts = []
    for written, heard in changes:
        if written != heard:
            if written:
                parts.append(f"[-{written}-]")
            if heard:
                parts.append(f"{{+{heard}+}}")
        elif len(words := written.split()) > 2 * _CONTEXT + 1:
            parts += [*words[:_CONTEXT], "...", *words[-_CONTEXT:]]
        else:
            parts += words
    return " ".join(parts)
