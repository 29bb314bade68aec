"""From a recipe's `text` table to its front end."""

from voxmill._base.errors import UsageError
from voxmill._features.text_settings import TextSettings
from voxmill._features.wording import rewriter, speller
from voxmill._text.dictionary import Dictionary, read_heteronyms
from voxmill._text.fastpitch import FastPitchFrontEnd
from voxmill._text.front_end import FrontEnd
from voxmill._text.labels import LabelFrontEnd, read_label_map
from voxmill._text.learnt import CharacterFrontEnd, IntervalFrontEnd
from voxmill._text.mandarin import MandarinFrontEnd
from voxmill._text.nemo import NemoFrontEnd
from voxmill._text.pieces import PieceFrontEnd
from voxmill._text.symbols import SYMBOL_SETS
from voxmill._text.tensorflow_tts import TensorFlowTTSFrontEnd
from voxmill._text.tokenisers import load_tokeniser
from voxmill._text.transliteration import read_table


def symbols_of(text: TextSettings) -> tuple[str, ...]:
    if text.label_map:
        return read_label_map(text.label_map)
    return text.vocabulary or SYMBOL_SETS[text.front_end][text.symbols]


def build_front_end(text: TextSettings, dictionary: Dictionary | None = None) -> FrontEnd:
    """Read the files that the settings name. A `dictionary` is for settings that name none."""
    if text.takes_model:
        return _from_model(text)
    if text.learns:
        return _from_vocabulary(text)
    if text.front_end == "deepspeech":
        pairs = text.symbols == "bi_graphemes"
        return LabelFrontEnd(
            symbols_of(text), pairs=pairs, lower_case=text.lower_case, unknown=text.unknown
        )
    if text.dictionary is not None and text.uses_dictionary:
        dictionary = Dictionary(
            text.dictionary,
            read_heteronyms(text.heteronyms) if text.heteronyms else (),
            first_of_several=text.pronunciation == "first",
            plural_by_sound=text.plural == "by_sound",
        )
    symbols = symbols_of(text)
    table = read_table(text.transliteration) if text.transliteration else None
    spaces = {"prepend_space": text.prepend_space, "append_space": text.append_space}
    mended = text.whitespace == "space"
    if text.front_end == "nemo":
        return NemoFrontEnd(symbols, dictionary=dictionary, any_whitespace=mended, **spaces)
    if text.front_end == "tensorflow_tts":
        return TensorFlowTTSFrontEnd(
            symbols, text.cleaners, table=table, first_line_only=not mended
        )
    front_end = MandarinFrontEnd if text.reads_pinyin else FastPitchFrontEnd
    return front_end(symbols, text.cleaners, dictionary=dictionary, table=table, **spaces)


def _from_model(text: TextSettings) -> FrontEnd:
    if text.front_end == "sentencepiece":
        if text.model is None:
            raise UsageError(
                "There is no SentencePiece model. Set text.model, or use the recipe of a store "
                "that was prepared from text, which has trained one."
            )
        rewrites = text.spells_out or text.lower_case
        return PieceFrontEnd(text.model, rewriter(text) if rewrites else None)
    if text.model is None:
        raise UsageError(
            "There is no tokeniser. Set text.model to a tokenizer.json, a model's folder or its "
            "name on the Hugging Face hub."
        )
    return load_tokeniser(
        text.model,
        rewriter(text),
        special_tokens=text.special_tokens,
        language=text.language,
        task=text.task,
    )


def _from_vocabulary(text: TextSettings) -> FrontEnd:
    if text.vocabulary is None:
        raise UsageError(
            "This recipe learns its vocabulary from a corpus, and has none yet. Prepare a store "
            "and use store.recipe, or set text.vocabulary."
        )
    if text.front_end == "textgrid":
        return IntervalFrontEnd(text.vocabulary)
    return CharacterFrontEnd(text.vocabulary, speller(text))
