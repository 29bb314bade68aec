"""The ids of ALBERT's tokeniser, as Mixer-TTS-X takes them."""

import re
import unicodedata

from voxmill._base.strings import normal_form
from voxmill._text.nemo import strip_accents
from voxmill._text.sentencepiece import WORD_START, load_model

_MARKS = re.compile("(<pad>|<unk>)")


class AlbertTokeniser:
    """ALBERT's tokeniser, with the rules of Transformers 4 but without [CLS] and [SEP]."""

    def __init__(self, model: str) -> None:
        self._model = load_model(model)

    def encode(self, text: str, *, prepend_space: bool, append_space: bool) -> list[int]:
        """Return the ids. A space at an end is the piece that starts a word."""
        pieces = [WORD_START] if prepend_space else []
        for position, part in enumerate(_MARKS.split(strip_accents(text).lower())):
            pieces += [part] if position % 2 else self._pieces(part)
        if append_space:
            pieces.append(WORD_START)
        return [self.id_of(piece) for piece in pieces]

    def id_of(self, piece: str) -> int:
        return int(self._model.piece_to_id(piece))

    def _pieces(self, text: str) -> list[str]:
        text = " ".join(text.split()).replace("``", '"').replace("''", '"')
        if not text.isascii():
            text = normal_form("NFKD", text)
            text = "".join(c for c in text if not unicodedata.combining(c)).lower()
        pieces = []
        for piece in self._model.encode(text, out_type=str):
            if piece.endswith(",") and piece[-2:-1].isdigit():
                pieces += [*self._again(piece[:-1]), ","]
            else:
                pieces.append(piece)
        return pieces

    def _again(self, number: str) -> list[str]:
        """Encode a piece's number without its comma, starting a word only if the piece did."""
        first, *rest = self._model.encode(number.replace(WORD_START, ""), out_type=str)
        if not number.startswith(WORD_START):
            first = first.removeprefix(WORD_START)
        return [first, *rest] if first else rest
