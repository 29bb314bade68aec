"""What English abbreviations and signs stand for, and expanding those that hold no digit."""

import re

from voxmill._text.english.rules import (
    FRACTIONS,
    OPENERS,
    Match,
    after,
    any_of,
    before,
    from_roman,
    full_stop,
    next_word,
    say,
    say_ordinal,
    space_after,
)


def _table(entries: str) -> dict[str, str]:
    pairs = (entry.strip().split(" ", 1) for entry in entries.split(","))
    return {short.replace("_", " "): words for short, words in pairs}


MONTHS = (
    "January February March April May June July August September October November December"
).split()

WEEKDAYS = _table(
    """Mon Monday, Tue Tuesday, Tues Tuesday, Wed Wednesday, Thu Thursday, Thur Thursday,
    Thurs Thursday, Fri Friday, Sat Saturday, Sun Sunday"""
)

# These stand before a name. Plain titles cannot be other words, so may lack a dot or a name.
PLAIN_TITLES = _table("mr mister, mrs missus, messrs messieurs, sgt sergeant")
TITLES = _table(
    """ms miz, dr doctor, drs doctors, prof professor, st saint, mt mount, ft fort, rev reverend,
    hon honorable, gen general, col colonel, maj major, capt captain, lt lieutenant,
    lieut lieutenant, cpl corporal, adm admiral, gov governor, sen senator, rep representative,
    pres president, fr father, supt superintendent"""
)
# These stand after one.
SUFFIXES = _table(
    """st street, dr drive, ave avenue, rd road, blvd boulevard, jr junior, sr senior, esq esquire,
    co company, corp corporation, inc incorporated, ltd limited, bros brothers"""
)
ANYWHERE = _table("etc et cetera, vs versus, approx approximately, dept department")
LATIN = _table("e.g for example, i.e that is")
BEFORE_NUMBERS = _table(
    """no number, nos numbers, vol volume, fig figure, ch chapter, p page, pp pages,
    sec section, apt apartment, ext extension"""
)

# The singular and plural of each currency, and then of its hundredth part.
CURRENCIES = {
    "$": ("dollar", "dollars", "cent", "cents"),
    "£": ("pound", "pounds", "penny", "pence"),
    "€": ("euro", "euros", "cent", "cents"),
    "₹": ("rupee", "rupees", "paisa", "paise"),
    "¥": ("yen", "yen", "", ""),
    "₩": ("won", "won", "", ""),
}
CURRENCY_CODES = _table("USD $, GBP £, EUR €, INR ₹, JPY ¥, KRW ₩")
DOLLARS = _table(
    "C Canadian, CA Canadian, A Australian, AU Australian, NZ New Zealand, HK Hong Kong"
)
# An amount before one of these describes it, as in "two $10 bills".
DESCRIBED = frozenset("bill bills note notes coin coins ticket tickets voucher vouchers".split())
# What follows the stroke in a rate, such as "$20/night".
RATES = _table(
    """h hour, hr hour, hour hour, min minute, minute minute, day day, night night, wk week,
    week week, mo month, month month, yr year, year year, person person, kg kilogram, lb pound,
    km kilometer, mile mile, gal gallon, gallon gallon"""
)
SCALES = _table(
    """k thousand, m million, mn million, mil million, mln million, b billion, bn billion,
    bil billion, bln billion, tn trillion, trn trillion, cr crore"""
)

# A "~" is where the plural has an s, and a "|" separates an irregular plural.
_UNITS = _table(
    """% percent, ¢ cent~, ° degree~, °C degree~ Celsius, °F degree~ Fahrenheit,
    ℃ degree~ Celsius, ℉ degree~ Fahrenheit, °_C degree~ Celsius, °_F degree~ Fahrenheit,
    sq._ft square foot|square feet, sq_m square meter~, sq_km square kilometer~,
    nm nanometer~, µm micrometer~, μm micrometer~, mm millimeter~, cm centimeter~, m meter~,
    km kilometer~, ft foot|feet, yd yard~, yds yard~, mi mile~, sq_ft square foot|square feet,
    m² square meter~, km² square kilometer~, cm² square centimeter~, m³ cubic meter~,
    µg microgram~, μg microgram~, mg milligram~, g gram~, kg kilogram~, oz ounce~, lb pound~,
    lbs pound~, ml milliliter~, mL milliliter~, L liter~, gal gallon~, tsp teaspoon~,
    tbsp tablespoon~, mol mole~, mmol millimole~, kcal kilocalorie~,
    ns nanosecond~, ms millisecond~, sec second~, secs second~, min minute~, mins minute~,
    h hour~, hr hour~, hrs hour~, wk week~, wks week~, yr year~, yrs year~,
    fps frame~ per second, bpm beat~ per minute, mpg mile~ per gallon,
    mph mile~ per hour, kph kilometer~ per hour, km/h kilometer~ per hour, m/s meter~ per second,
    rpm revolution~ per minute, Hz hertz, kHz kilohertz, MHz megahertz, GHz gigahertz, dB decibel~,
    V volt~, kV kilovolt~, W watt~, kW kilowatt~, MW megawatt~, GW gigawatt~, kWh kilowatt hour~,
    mAh milliamp hour~, kB kilobyte~, KB kilobyte~, MB megabyte~, GB gigabyte~, TB terabyte~,
    kbps kilobit~ per second, Mbps megabit~ per second, Gbps gigabit~ per second"""
)
UNITS = {
    short: (words.split("|")[0].replace("~", ""), words.split("|")[-1].replace("~", "s"))
    for short, words in _UNITS.items()
}

# A Roman numeral is a number after one of NUMBERED, and an ordinal after one of MONARCHS.
NUMBERED = "Act Appendix Article Book Chapter Class Part Phase Scene Section Title Type Volume War"
MONARCHS = (
    "Alexander Benedict Catherine Charles Edward Elizabeth Frederick George Gregory Henry James "
    "John Leo Louis Napoleon Nicholas Paul Peter Philip Pius Richard William"
)

_TABLES = (PLAIN_TITLES, TITLES, SUFFIXES, ANYWHERE, BEFORE_NUMBERS)
_SHORT = re.compile(
    rf"(?<![\w.'’/@-])(?i:({any_of({short for each in _TABLES for short in each})}))"
    r"(?:\.(?![a-z])|(?![\w.'’/@-]))",
    re.ASCII,
)
_ROMAN = re.compile(
    rf"\b(?:({any_of(NUMBERED.split())})|({any_of(MONARCHS.split())})) "
    r"(?=[IVXL])((?:XL|L?X{0,3})(?:IX|IV|V?I{0,3}))\b(?<! )"
)
_LATIN = re.compile(r"([eE]\.[gG]|[iI]\.[eE])(?<![\w.]...)\.?(?=[,:]? )")
_MONTHS = {name[:3]: name for name in MONTHS if name != "May"} | {"Sept": "September"}
# These are names and words too, so they need a date after them, or a dot and a word of time before.
_CALENDAR = re.compile(rf"({any_of(WEEKDAYS | _MONTHS)})\b(\.?)")
_DATE_FOLLOWS = re.compile(rf",? (?:[0-9]{{1,2}}(?:/|\w* ))?(?:(?<=/)|May|{any_of(_MONTHS)})")
_TIME_PRECEDES = re.compile(r"(?i)\b(?:on|in|since|until|last|next|every|early|late) $")
_AMPERSAND = re.compile(r" ?(?<!&)&(?!&|#?\w+;) ?")


def expand_abbreviations(text: str) -> str:
    text = _ROMAN.sub(_roman, _SHORT.sub(_abbreviation, text))
    text = _CALENDAR.sub(_calendar, _LATIN.sub(_latin, text))
    return _AMPERSAND.sub(" and ", text) if "&" in text else text


def _abbreviation(match: Match) -> str:
    written, short = match[1], match[1].lower()
    dotted = match[0].endswith(".")
    lead, name = before(match), next_word(match)
    if lead[-1:].isalpha() or (after(match)[:1].isalpha() and not dotted):
        return match[0]  # it is part of a word with an accented letter
    if short in UNITS and re.search(rf"[0-9{FRACTIONS}] $|sq\.? $", lead):
        return match[0]
    one_case = match.string.islower() or match.string.isupper()
    # Without its dot or its capital, "Rev" or "gen." is more likely a word.
    marked = (written.istitle() or one_case) if dotted else written in ("Dr", "Ms", "St", "Mt")
    has_name = name.istitle() and name not in OPENERS
    has_name |= bool(re.match(r" ?[A-Z]\.", after(match))) or (one_case and bool(name))
    after_name = re.search(r"(?:[A-Z0-9][\w.'’]*|&|\band),? $", lead)
    is_address = short in SUFFIXES and re.search(r"[0-9]\w* (?:[A-Z]\w+ ){1,2}$", lead)
    if short in PLAIN_TITLES and (dotted or has_name or written.istitle()):
        said = PLAIN_TITLES[short] + ("" if name else full_stop(match))
    elif short in TITLES and marked and has_name and not is_address:
        said = TITLES[short]
    elif short in BEFORE_NUMBERS and dotted and re.match(" ?[0-9]", after(match)):
        is_answer = written == "no" and not one_case and re.search(r"(?:said|was|is) $", lead)
        if is_answer:
            return match[0]
        said = BEFORE_NUMBERS[short]
    elif short in ANYWHERE:
        said = ANYWHERE[short] + ("" if short == "vs" else full_stop(match))
    elif short in SUFFIXES and marked and (after_name or (one_case and lead)):
        said = SUFFIXES[short] + full_stop(match)
    elif short == "dr" and marked:
        said = TITLES[short]
    else:
        return match[0]
    said = said.capitalize() if written[0].isupper() else said
    return said + space_after(match)


def _latin(match: Match) -> str:
    if match[1].isupper() and not match.string.isupper():  # someone's initials
        return match[0]
    said = LATIN[match[1].lower()]
    return said.capitalize() if match[1][0].isupper() else said


def _calendar(match: Match) -> str:
    if before(match)[-1:].isalnum():
        return match[0]
    name = match[1]
    is_timed = match[2] and _TIME_PRECEDES.search(before(match))
    if name in WEEKDAYS and _DATE_FOLLOWS.match(after(match)):
        return WEEKDAYS[name]
    if not is_timed or re.match(" ?[0-9]", after(match)):  # which the rules for dates read
        return match[0]
    return (WEEKDAYS | _MONTHS)[name] + full_stop(match)


def _roman(match: Match) -> str:
    numbered, monarch, numeral = match.groups()
    if len(numeral) == 1:  # which may be a pronoun or an initial
        is_initial = monarch and (numeral != "V" or re.match(r"\.? [A-Z]", after(match)))
        if is_initial or (numeral == "I" and numbered not in ("Chapter", "Volume", "War")):
            return match[0]
        if numeral == "I" and numbered == "War" and not before(match).endswith("World "):
            return match[0]
    number = from_roman(numeral)
    return f"{numbered} {say(number)}" if numbered else f"{monarch} the {say_ordinal(number)}"
