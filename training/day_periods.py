"""Writes memroute/importers/day_periods.json from CLDR, as Babel ships it. Run it after upgrading Babel.

The WhatsApp reader does not ask Babel itself, since loading every locale takes a second and 200 MB.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import time
from pathlib import Path

from babel import Locale, localedata
from babel.core import get_cldr_version, get_global
from babel.dates import get_period_id

from memroute.transfer.formats import whatsapp_dates
from memroute.transfer.formats.whatsapp_dates import letters_of

_FIELDS = re.compile(r"'([^']*)'|[A-Za-z]+|\{\d\}|[:/]")


def periods_of(locale: Locale) -> Iterator[tuple[str, frozenset[int]]]:
    """Each name that the locale has for a part of the day, with its hours."""
    hours = defaultdict(set, am=set(range(12)), pm=set(range(12, 24)), midnight={0}, noon={12})
    for hour in range(24):
        hours[get_period_id(time(hour, 30), locale=locale)].add(hour)
    for width in ("abbreviated", "wide"):
        for period, name in locale.day_periods["format"][width].items():
            if hours.get(period):
                yield letters_of(name), frozenset(hours[period])


def fillers_of(locale: Locale) -> Iterator[str]:
    layouts = [locale.date_formats["short"], locale.time_formats["short"], locale.time_formats["medium"]]
    layouts += [locale.datetime_formats["short"], *map(locale.datetime_skeletons.get, ("yMd", "hm", "Hm", "hms"))]
    for layout in filter(None, layouts):
        yield from map(letters_of, filter(None, _FIELDS.split(getattr(layout, "pattern", layout))))


def half_of(hour: int, period: frozenset[int]) -> str:
    """Of the two hours that a dial shows alike, the one nearer to the period."""

    def distance(candidate: int) -> int:
        return min(min((candidate - each) % 24, (each - candidate) % 24) for each in period)

    return "ap"[distance(hour + 12) < distance(hour)]


def reach() -> Counter[str]:
    """For each language, the shares of the territories' people who speak it, added up."""
    shares = Counter[str]()
    for languages in get_global("territory_languages").values():
        for language, facts in languages.items():
            shares[language.partition("_")[0]] += facts["population_percent"]
    return shares


def main() -> None:
    meanings, fillers, shares = defaultdict(lambda: defaultdict(set)), set[str](), reach()
    for identifier in sorted(localedata.locale_identifiers()):
        localedata._cache.clear()  # Babel resolves aliases in place, which leaks one locale's names into the next
        locale = Locale.parse(identifier)
        for name, hours in set(periods_of(locale)):
            meanings[name][locale.language] |= hours
        fillers.update(fillers_of(locale))
    periods = {}
    for name in sorted(filter(None, meanings)):
        # A few abbreviations mean morning in one language and evening in another. The more widespread one wins.
        hours = meanings[name][max(meanings[name], key=shares.__getitem__)]
        periods[name] = "".join(half_of(hour, hours) for hour in range(12))
    source = f"Unicode CLDR {get_cldr_version()}, © Unicode, Inc., under the Unicode License v3"
    table = {"source": source, "fillers": sorted(fillers - {""}), "periods": periods}
    path = Path(whatsapp_dates.__file__).with_name("day_periods.json")
    path.write_text(json.dumps(table, ensure_ascii=False, indent=0) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
