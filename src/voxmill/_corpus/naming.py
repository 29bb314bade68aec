"""Naming a list's columns by their kinds, or else refusing it with the option that would."""

import re
import shlex
from itertools import pairwise, product

from voxmill._corpus.known import kind_of, list_forms
from voxmill._corpus.records import Records, UnsettledError
from voxmill._corpus.roles import NO_COLUMN, role_of

_UNSETTLED = ("word", "distinct", "number", "unsure")
_MAY_BE_SPEAKER = {*_UNSETTLED, "repeated", "id", "gender"}
_UNNAMED = ("decimal", "empty")
_MAY_BE_TIMES = ({"decimal"}, {"decimal", "number"}, {"decimal", "unsure"})
_NOT_TEXT = re.compile(  # parts of the names of columns whose sentences are not what was said
    "(?i)note|comment|descr|title|transl|summary|question|answer|instr|name|source$|licen|topic|"
    "categ|accent|phon"
)


def may_be_text(name: str) -> bool:
    return not _NOT_TEXT.search(name)


def find_unnamed(records: Records, role: str) -> None:
    """Under a header, choose the only other column whose values are of this role's kind."""
    names = [n for n in records.columns if not role_of(n) and n not in records.used]
    names = [n for n in names if role != "text" or may_be_text(n)]
    found = [name for name in names if kind_of(records.sample(name)[:100]) == role]
    if len(found) > 1:
        options = " or ".join(f"--column {shlex.quote(f'{role}={name}')}" for name in found[:4])
        none = f", or --column {role}=- for none" if role != "audio" else ""
        raise records.refusal(f"several columns could be the {role}", f"Give {options}{none}")
    if found:
        records.chosen[role] = found


def name_fields(
    records: Records, separator: str, kinds: list[str], named: str | None
) -> tuple[list[str], str | None]:
    """Return a name for each field of a list that has no header, and its form's if it is known.

    The forms that the user has `named` come first, and they settle a doubt about the speaker.
    """
    own_forms = [form for form in list_forms() if form.label == named]
    forms = [*own_forms, *(form.with_speaker_of(_MAY_BE_SPEAKER) for form in own_forms)]
    if form := next((f for f in (*forms, *list_forms()) if f.fits(separator, kinds)), None):
        return form.names, form.label
    names = ["speaker" if kind == "repeated" else kind for kind in kinds]
    doubtful = [
        at
        for at, name in enumerate(names)
        if name in _UNSETTLED or (name != "empty" and names.count(name) > 1)
    ]
    if "gender" in names and "speaker" not in names:  # two voices may be called so
        doubtful.append(names.index("gender"))
    if not doubtful and "text" not in names:  # then any other field may be the text
        doubtful = [
            at for at, n in enumerate(names) if n not in ("audio", "id", "start", "end", "empty")
        ]
    if doubtful:
        raise _refusal(records, names, doubtful)
    own = zip(names, records.columns, strict=True)
    return [old if name in _UNNAMED else name for name, old in own], None


def _refusal(records: Records, names: list[str], doubtful: list[int]) -> UnsettledError:
    """Offer the likeliest `--columns`, for the user to check against the first row."""
    offered = [NO_COLUMN if at in doubtful or n in _UNNAMED else n for at, n in enumerate(names)]
    samples = [*map(records.sample, records.columns)]
    free = sorted(doubtful, key=lambda at: -sum(map(len, set(samples[at]))))  # the wordiest first

    def with_names(own: list[str], **fields: list[int]) -> list[str]:
        """Give each name that is lacking to the first of its fields that has none."""
        own = own.copy()
        for name, places in fields.items():
            if name not in own and (open_ := [at for at in places if own[at] == NO_COLUMN]):
                own[open_[0]] = name
        return own

    def of_kind(*kinds: str) -> list[int]:
        return [at for at in free if names[at] in kinds]

    plain = with_names(offered, audio=of_kind("audio"), text=of_kind("text") or free)
    repeated = [at for at in of_kind("text") if len(set(samples[at])) < len(samples[at])]
    speakers = sorted(of_kind(*_UNSETTLED, "speaker", "gender")) or repeated
    choices = [with_names(plain, speaker=speakers), plain]
    pairs = [at for at, pair in enumerate(pairwise(names)) if {*pair} in _MAY_BE_TIMES]
    for at, last in product(pairs[:1], ("duration", "end")):
        choices.insert(0, with_names(plain, start=[at], **{last: [at + 1]}))
    options = [f"--columns {each}" for each in dict.fromkeys(map(",".join, choices))]
    fields = " or ".join(str(at + 1) for at in doubtful[:5])
    return records.refusal(
        f"it has no header, and nothing shows what field {fields} is for",
        f"Name each field, or skip it with -, as in {' or '.join(options)}",
    )
