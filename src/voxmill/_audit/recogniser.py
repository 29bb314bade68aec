"""Having a Hugging Face recogniser listen to the clips."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from typing import Any

import numpy as np

from voxmill._audit.comparison import compare
from voxmill._audit.measuring import Measurements
from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError, require
from voxmill._base.progress import show_progress
from voxmill.dsp._resample import resample

_LONGEST, _SHORTEST = 30, 0.2  # seconds that are heard at once. Whisper takes no more
_TOKENS_A_SECOND = 16  # at most, which ends a model that repeats itself
_MOST_TOKENS = 440


class Recogniser:
    """Whisper or its like, or a CTC model. Neither pickled weights nor a model's own code run."""

    def __init__(self, name: str) -> None:
        self._torch, library = require("torch", "asr"), require("transformers", "asr")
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
        padding = {} if hasattr(self._extractor, "n_samples") else {"padding": True}
        inputs: Any = self._extractor(
            clips,
            sampling_rate=self.rate,
            return_tensors="pt",
            **padding,
            **({"return_attention_mask": True} if self._generates else {}),
        ).to(self._model.device)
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


def pieces(samples: Array, rate: int) -> Iterator[Array]:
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
        with closing(found.source.sounds(rows)) as sounds:
            for row, read in sounds:
                samples, rate, _ = read()
                for piece in pieces(resample(samples, rate, recogniser.rate), recogniser.rate):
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
