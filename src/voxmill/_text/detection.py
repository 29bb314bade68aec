"""What the words of texts say about their language.

It only has to tell that a corpus is English, or clearly not in the language that a recipe was
fitted on. Digits, names and short phrases say nothing, and are left in peace.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from functools import cache

import numpy as np

from voxmill._base.arrays import Array
from voxmill._text.language_codes import UNDETERMINED, base_language, is_language, script_of

SAMPLED = 500  # texts that decide

# Common in English, and no common word of another language.
_TELLING = frozenset(
    """about after and any been before but by could did does down each eight every five four from
    good has have hello him his how into it its it's i'm don't just know like little many more much
    must nine not now one only other our out please said seven she should some than thank that the
    their them then there these they think this three through too two up upon very were what when
    where which who why with would yes you your zero""".split()
)
# Common in English, and in some other language too.
_SHARED = frozenset(
    "a all an are as at be can do for had he her i if in is me my no of on or so to was we".split()
)
# The commonest words of languages that share a script with many others.
_COMMON = {
    "ca": "el la els les de del que i un una és en per amb no es al va són més però també això",
    "cs": "a se na je že v s z do to o ale jako jsem jsou byl pro který není tak jak už také",
    "da": "og i at det er en til på de som med af for ikke der den har jeg et var hun han hvad",
    "de": """der die das und ist sind nicht ich du er sie es wir ein eine einen den dem des zu mit
        von auf für im in an auch als wird wurde hat habe haben sich aber oder wie was ja nein sehr
        bitte danke guten heute noch nur euer eure mein meine dass bei nach aus um so war""",
    "es": """el la los las de del que y en un una es son por con para no se su al lo como más pero
        está muy yo hola gracias buenos días este esta fue hay qué a me""",
    "fi": "ja on ei se että oli hän ovat mutta kun niin myös tämä joka ole kuin minä mitä sen",
    "fr": """le la les de des du et est sont un une que qui dans pour pas ne je tu il elle nous vous
        au aux ce cette sur avec en se son sa ses mais très bonjour merci suis à a on été""",
    "hu": "a az és hogy nem is egy van volt meg de ez azt csak már még mint vagy nagyon én",
    "id": "yang dan di ini itu dengan untuk tidak dari dalam akan pada saya ke ada adalah dia kami",
    "it": """il lo la gli le di del della che e è un una per con non si sono in a i da al nel ma
        più anche come questo ho ha io grazie buongiorno molto""",
    "nl": """de het een en van is dat ik je niet op te in zijn met voor die er aan ook maar hij ze
        wij heeft wordt naar was als bij nog dit""",
    "no": "og i å det er en til på de som med av for ikke der den har jeg et var hun han hva at",
    "pl": "i w na nie się z że do to jest o jak ale po co tak od przez dla są był jestem czy a",
    "pt": """o a os as de do da dos das que e em um uma é são por com para não se no na ao mais mas
        como está muito eu você obrigado foi ele ela""",
    "ro": "și în de la cu că nu este un o pe din care să se pentru mai sunt a fost dar",
    "ru": "и в не на что я с он как это по но она они к из за то был было его все мы вы очень",
    "sv": "och i att det är en till på de som med av för inte den har jag ett var hon han vad",
    "sw": "na ya wa kwa ni za katika la kuwa cha hii kama lakini sana yake hiyo huo mimi",
    "tr": "ve bir bu da de için ile çok ne ben sen o ama gibi daha var değil olarak mi her",
    "uk": "і в не на що я з він як це по але вона вони до із за та був було його всі ми ви дуже у",
    "vi": "và của là có không một những được trong người tôi cho này với các đã để",
}
_ENGLISH = _TELLING | _SHARED
_WORDS = {"en": _ENGLISH} | {code: frozenset(words.split()) for code, words in _COMMON.items()}
# The first words of Unicode's names for letters, where they are not their script's name.
_LETTER_NAMES = {
    "han": ("cjk",),
    "japanese": ("cjk", "hiragana", "katakana", "katakana-hiragana"),
    "korean": ("hangul",),
}
_OF_SCRIPT = dict(
    each.split(":")
    for each in """arabic:ar armenian:hy bengali:bn cjk:zh cyrillic:ru devanagari:hi ethiopic:am
    georgian:ka greek:el gujarati:gu gurmukhi:pa hangul:ko hebrew:he kannada:kn katakana:ja
    malayalam:ml myanmar:my oriya:or sinhala:si tamil:ta telugu:te thai:th""".split()
)
_WORD = re.compile(r"[^\W\d_]+(?:'[a-z]+)?")
_LATIN = re.compile("[A-Za-z]+")
_OTHER_SCRIPT = re.compile(r"[^\W\d\0-\u024f]")
_LONG = 7  # words, of which an English sentence nearly always has a common one
_SENTENCE, _MANY = 5, 15  # words in one, and sentences
_FEW = 0.1  # of the phrases
_REFUSED, _MISLEADING = 0.25, 0.1  # shares of the texts that are in another language


def spread(total: int, count: int = SAMPLED) -> Array:
    """Return up to `count` positions, evenly spread over so many rows."""
    return np.linspace(0, total - 1, min(count, total)).astype(np.int64)


def looks_english(texts: Sequence[str]) -> bool:
    """Say whether the texts are English, nearly all of them."""
    words = telling = common = foreign = 0
    for text in texts:
        own = _words(text)
        sure = sum(word in _TELLING for word in own)
        shared = sum(word in _SHARED for word in own)
        accented = sum(not word.isascii() for word in own)
        words += len(own)
        telling += sure
        common += sure + shared
        lacks_common_words = len(own) >= _LONG and not sure and shared < 2
        if accented > sure or lacks_common_words or _OTHER_SCRIPT.search(text):
            foreign += 1
    return telling > 0.06 * words and common > 0.15 * words and foreign <= 0.08 * len(texts)


def likeliest_language(texts: Sequence[str]) -> str | None:
    """Return the language that has clearly the most of its commonest words there, if one has."""
    if looks_english(texts):
        return "en"
    counts = Counter(word for text in texts for word in _words(text))
    ranked = sorted((sum(counts[w] for w in own), code) for code, own in _WORDS.items())
    most, code = ranked[-1]
    rivals = (_WORDS[other] for _, other in ranked[:-1])
    leads = (
        [sum(counts[w] for w in own) for own in (_WORDS[code] - its, its - _WORDS[code])]
        for its in rivals
    )
    is_clear = all(own > 2 * its + 1 for own, its in leads)
    return code if is_clear and most > 0.15 * counts.total() else None


def language_of_letters(texts: Sequence[str]) -> str | None:
    """Return the commonest language of the texts' script, unless that is the Latin one."""
    counts = Counter(_script_name(letter) for text in texts for letter in text if letter.isalpha())
    if 10 * counts["hiragana"] > counts.total():
        return "ja"
    return _OF_SCRIPT.get(max(counts, key=counts.__getitem__, default=""))


def foreign_text(texts: Sequence[str], languages: Collection[str]) -> int | None:
    """If many of the texts are clearly in none of these languages, return where one of them is."""
    found = _foreign(texts, languages)
    return found[0] if len(found) > _REFUSED * len(texts) else None


def misleads(texts: Sequence[str], languages: Collection[str]) -> bool:
    """Say whether more texts like these, which are in these languages, might be found foreign."""
    return len(_foreign(texts, languages)) > _MISLEADING * len(texts)


def stray_texts(texts: Sequence[str], languages: Collection[str]) -> list[int]:
    """Return where the texts are that, each by itself, are clearly in none of these languages."""
    return [at for at, text in enumerate(texts) if all(_doubt(text, c) == 2 for c in languages)]


def lacks_evidence(texts: Sequence[str], language: str) -> bool:
    """Say whether there are phrases, and hardly any has one of a language's commonest words.

    If those are not known, say whether most of the phrases have two of another language's.
    """
    code = base_language(language)
    phrases = [set(words) for words in map(_words, texts) if len(words) > 1]

    def count(common: frozenset[str], least: int) -> int:
        return sum(len(words & common) >= least for words in phrases)

    if code not in _WORDS:
        return any(2 * count(common, 2) > len(phrases) for common in _WORDS.values())
    return count(_TELLING if code == "en" else _WORDS[code], 1) < _FEW * len(phrases)


def _foreign(texts: Sequence[str], languages: Collection[str]) -> list[int]:
    """Return where the texts in other languages are, the clearest first."""
    if not any(base_language(code) == "en" for code in languages) and looks_english(texts):
        return sorted(range(len(texts)), key=lambda at: -len(_TELLING & {*_words(texts[at])}))
    if all(_lacks_common_words(texts, code) for code in languages):
        return sorted(range(len(texts)), key=lambda at: -len(texts[at]))
    doubts = [min(_doubt(text, code) for code in languages) for text in texts]
    found = sorted((at for at, doubt in enumerate(doubts) if doubt), key=lambda at: -doubts[at])
    return found if sum(doubts) > 1 else []


def _lacks_common_words(texts: Sequence[str], code: str) -> bool:
    """Say whether many varied sentences have hardly any of a language's commonest words."""
    sentences = [words for words in map(_words, texts) if len(words) >= _SENTENCE]
    own = _WORDS.get(base_language(code))
    if own is None or len(sentences) < max(_MANY, 0.3 * len(texts)):
        return False
    distinct = {word for words in sentences for word in words}
    return len(distinct) > _MANY * _SENTENCE and len(own & distinct) < min(0.2 * len(own), 6)


def _doubt(text: str, code: str) -> int:
    """Return 2 if a text is clearly not in a language, 1 if it seems not to be, and else 0."""
    if _has_own_script(text, code):  # then Latin letters are borrowed words
        text = _LATIN.sub(" ", text)
    language, words = base_language(code), _words(text)
    if language != UNDETERMINED and is_language(code) and _has_other_script(text, code):
        return 2
    distinct = set(words)
    if (own := _WORDS.get(language)) is None:
        english = len(distinct & _TELLING)
        return min(2, english - 1) if english > max(1, 0.15 * len(distinct)) else 0
    # Only the words that tell two languages apart count.
    lead = max(
        len(distinct & (its - own)) - 3 * len(distinct & (own - its)) for its in _WORDS.values()
    )
    if lead > 1:
        return min(2, lead - 1)
    if language != "en" or distinct & _TELLING:
        return 0
    return int(len(words) > 2 and any(not word.isascii() and word in text for word in words))


def _has_own_script(text: str, code: str) -> bool:
    """Say whether a text has letters of a language's script, if that is not the Latin one."""
    if text.isascii() or not is_language(code) or (script := script_of(code)) in (None, "latin"):
        return False
    return not {*map(_script_name, text)}.isdisjoint(_LETTER_NAMES.get(str(script), (script,)))


def _has_other_script(text: str, code: str) -> bool:
    if text.isascii() and base_language(code) == "en":
        return False
    if (script := script_of(code)) is None:
        return False
    counts = Counter(_script_name(character) for character in text if character.isalpha())
    own = sum(counts[name] for name in _LETTER_NAMES.get(script, (script,)))
    if script == "japanese" and counts["cjk"] > 2 * _LONG and own == counts["cjk"]:
        return True  # as Chinese has no kana
    if script == "han" and counts["hiragana"] > 1:
        return True
    return counts.total() > 3 and own < 0.2 * counts.total()


@cache
def _script_name(letter: str) -> str:
    return unicodedata.name(letter, "").lower().removeprefix("fullwidth ").partition(" ")[0]


def _words(text: str) -> list[str]:
    return _WORD.findall(text.lower().replace("’", "'"))
