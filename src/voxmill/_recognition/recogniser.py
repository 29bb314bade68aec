"""A Hugging Face recogniser: what it hears in clips, in which language, and how surely."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from voxmill._base.arrays import Array
from voxmill._base.errors import UsageError, require
from voxmill._text.language_codes import best_match, language_code

LONGEST, _SHORTEST = 30, 0.2  # seconds that are heard at once. Whisper takes no more
_TOKENS_A_SECOND = 16  # at most, which ends a model that repeats itself
_MOST_TOKENS = 440


class Heard(NamedTuple):
    """What a recogniser made of a clip. Only Whisper says anything after the `confidence`."""

    text: str
    confidence: float  # the geometric mean of its tokens' probabilities
    no_speech: float = 0.0  # the probability that nothing is said
    language: str | None = None
    language_confidence: float = 1.0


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

        self._lock = threading.Lock()
        self._name, self._is_whisper = name, config.model_type == "whisper"
        settings = getattr(model, "generation_config", None)
        tokens = getattr(settings, "is_multilingual", False) and getattr(settings, "lang_to_id", {})
        self._languages = {token.strip("<|>"): number for token, number in (tokens or {}).items()}

    def own_name(self, language: str) -> str | None:
        """Return the model's name for a language, if it takes any. Refuse one that it lacks."""
        name = best_match(language, self._languages or ["en"])
        if name is None and self._is_whisper:
            raise UsageError(
                f"The recogniser {self._name} does not know the language {language!r}. Name a "
                "model that does, such as a CTC model of that language."
            )
        return name if self._languages else None

    def __call__(self, clips: list[Array], language: str | None = None) -> list[Heard]:
        """Listen to clips at its `rate`. Without a language, Whisper finds that of each."""
        options: dict[str, Any] = {"sampling_rate": self.rate, "return_tensors": "pt"}
        if not hasattr(self._extractor, "n_samples"):  # Whisper's has a fixed length
            options["padding"] = True
        if self._generates:
            options["return_attention_mask"] = True
        clips = [np.pad(c, (0, max(0, int(_SHORTEST * self.rate) - len(c)))) for c in clips]
        most = min(_MOST_TOKENS, 16 + int(_TOKENS_A_SECOND * max(map(len, clips)) / self.rate))
        with self._lock, self._torch.inference_mode(), _only_errors():
            inputs = self._extractor(clips, **options).to(self._model.device)
            if self._is_whisper:
                return self._by_whisper(inputs, most, language and self.own_name(language))
            return self._generated(inputs, most) if self._generates else self._by_ctc(inputs)

    def _by_ctc(self, inputs: Any) -> list[Heard]:
        logs, ids = self._model(**inputs).logits.log_softmax(-1).max(-1)
        is_said = ids != self._tokeniser.pad_token_id
        confidences = ((logs * is_said).sum(-1) / is_said.sum(-1).clamp(min=1)).exp().tolist()
        return [*map(Heard, map(str.strip, self._tokeniser.batch_decode(ids)), confidences)]

    def _generated(self, inputs: Any, most: int) -> list[Heard]:
        ended, steps = self._tokeniser.eos_token_id, list[Any]()

        def note(ids: Any, scores: Any) -> Any:  # the likeliest token is the one that is taken
            best = scores.log_softmax(-1).max(-1).values
            steps.append(best.masked_fill(ids[:, -1] == ended, np.nan) if steps else best)
            return scores

        ids = self._model.generate(
            **inputs, max_new_tokens=most, num_beams=1, logits_processor=[note]
        )
        confidences = self._torch.stack(steps).nanmean(0).exp().tolist()
        texts = self._tokeniser.batch_decode(ids, skip_special_tokens=True)
        return [*map(Heard, map(str.strip, texts), confidences)]

    def _by_whisper(self, inputs: Any, most: int, language: str | None) -> list[Heard]:
        """Its first step gives the language, and the chance that there is no speech."""
        settings = self._model.generation_config
        encoded = self._model.get_encoder()(inputs["input_features"])
        given = {"encoder_outputs": encoded}
        count = len(inputs["input_features"])
        start = self._torch.full((count, 1), settings.decoder_start_token_id).to(self._model.device)
        first = self._model(**given, decoder_input_ids=start).logits[:, 0]
        no_timestamps = getattr(settings, "no_timestamps_token_id", None)
        silent = first.softmax(-1)[:, no_timestamps - 1].tolist() if no_timestamps else [0] * count
        languages, sure = ["en" if no_timestamps else None] * count, [1.0] * count
        if self._languages:
            chances, best = first[:, [*self._languages.values()]].softmax(-1).max(-1)
            languages = [language or [*self._languages][at] for at in best.tolist()]
            sure = sure if language else chances.tolist()
            given |= {"language": [f"<|{each}|>" for each in languages], "task": "transcribe"}
        found = zip(self._generated(given, most), silent, languages, sure, strict=True)
        return [
            Heard(own.text, own.confidence, quiet, code and language_code(code), p)
            for own, quiet, code, p in found
        ]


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
