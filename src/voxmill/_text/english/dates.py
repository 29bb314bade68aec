"""Dates and times."""

import re

from voxmill._text.english import words
from voxmill._text.english.rules import (
    ALONE,
    DASH,
    END,
    Match,
    Rules,
    after,
    any_of,
    before,
    full_stop,
    precedes_plural,
    say,
    say_ordinal,
    say_pair,
    say_year,
)

rule = Rules()

_DAY = r"(3[01]|[12][0-9]|0?[1-9])(?:st|nd|rd|th)?"
_MONTH = (
    rf"\b((?i:{any_of(set(words.MONTHS) - {'March', 'May'})})\b|(?:March|May|MARCH|MAY)\b"
    rf"|(?:Sept|{any_of(month[:3] for month in words.MONTHS)})\b\.?)"
)
_YEAR = rf"(?:(,? )([12][0-9]{{3}}){END})?"
_NUMERIC_DATE = re.compile(
    rf"{ALONE}(?<![\w-])(?:([12][0-9]{{3}})([-/])([01][0-9])\2([0-3][0-9])"
    rf"|([0-3]?[0-9])([-/.])([0-3]?[0-9])\6([12][0-9]{{3}}|(?<=/)[0-9]{{2}})){END}"
)


def read_dates(text: str, *, day_first: bool) -> str:
    return rule.apply(_NUMERIC_DATE.sub(lambda match: _numeric_date(match, day_first), text))


def _numeric_date(match: Match, day_first: bool) -> str:
    year, month, day = match.group(1, 3, 4) if match[1] else match.group(8, 5, 7)
    if not match[1] and (int(month) > 12 or (day_first and int(day) <= 12)):
        month, day = day, month
    if not (1 <= int(month) <= 12 and 1 <= int(day) <= 31):
        return match[0]
    name, nth = words.MONTHS[int(month) - 1], say_ordinal(day)
    date = f"{_the(match)}{nth} of {name}" if day_first else f"{name} {nth}"
    return f"{date}, {say_year(year)}"


def _the(match: Match) -> str:
    return "" if before(match).lower().endswith("the ") else "the "


def _month(written: str) -> str:
    full = next(month for month in words.MONTHS if month[:3] == written[:3].title())
    return written if written.title() == full else full


def _year(gap: str | None, year: str | None) -> str:
    return f"{gap}{say_year(year)}" if year else ""


@rule(rf"{_MONTH} {_DAY}(?:{DASH}{_DAY})?\b{END}(?!%| ?[ap]\.?m\b){_YEAR}")
def _month_and_day(match: Match) -> str:
    within_month = before(match).lower().split()[-1:] in (["in"], ["during"], ["last"], ["next"])
    if within_month and match[0][-1].isdigit() and not match[5] and precedes_plural(match):
        return match[0]  # as in "in May 2 people left"
    last = f" to {say_ordinal(match[3])}" if match[3] else ""
    return f"{_month(match[1])} {say_ordinal(match[2])}{last}{_year(match[4], match[5])}"


@rule(rf"{ALONE}\b(?:{_DAY}{DASH})?{_DAY} (?:of )?{_MONTH}{_YEAR}")
def _day_and_month(match: Match) -> str:
    days = " to the ".join(say_ordinal(day) for day in match.group(1, 2) if day)
    return f"{_the(match)}{days} of {_month(match[3])}{_year(match[4], match[5])}{full_stop(match)}"


@rule(rf"{_MONTH}(,? )([12][0-9]{{3}}){END}")
def _month_and_year(match: Match) -> str:
    return _month(match[1]) + _year(match[2], match[3])


_HALF_DAY = r" ?(?i:([ap])(?:m\b|\.m\b\.?))"
_CLOCK = r"[0-2]?[0-9](?::[0-5][0-9]|\.[0-5][0-9](?= ?[ap]\.?m))?"


@rule(rf"{ALONE}({_CLOCK}(?:{_HALF_DAY})?) ?[-–] ?(?={_CLOCK}(?:(?<=:..)|{_HALF_DAY}))")
def _span_of_time(match: Match) -> str:
    return f"{match[1]} to"


@rule(rf"{ALONE}(1[0-2]|0?[1-9])(?:[:.]([0-5][0-9]))?{_HALF_DAY}")
def _time_of_half_day(match: Match) -> str:
    minutes = f" {say_pair(match[2])}" if match[2] not in (None, "00") else ""
    return f"{say(str(int(match[1])))}{minutes} {match[3].lower()} m{full_stop(match)}"


@rule(rf"{ALONE}([0-9]{{1,2}}):([0-5][0-9])(?::([0-5][0-9]))?{END}")
def _time(match: Match) -> str:
    hour, minutes, seconds = int(match[1]), match[2], int(match[3] or 0)
    on_the_hour = "o'clock" if 0 < hour <= 12 else "hundred"
    rest = on_the_hour if minutes == "00" else say_pair(minutes)
    if rest == "o'clock" and re.match(" (?:o['’]clock|noon|midnight)", after(match)):
        return say(str(hour))
    if seconds:
        rest += f" and {say(str(seconds))} {'seconds' if seconds > 1 else 'second'}"
    return f"{say(str(hour))} {rest}"
