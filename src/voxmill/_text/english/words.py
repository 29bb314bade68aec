"""What English abbreviations and signs stand for."""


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

# Words that often start a sentence, and are never names.
OPENERS = frozenset(
    """A After An And As At But For He Her His How I If In It Its My No Now On Our She So That The
    Their Then There These They This Those We What When Where Who Why Yes You Your""".split()
)
