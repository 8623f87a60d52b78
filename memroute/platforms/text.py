"""Makes a platform's text fit for an event. JSON can hold half of a surrogate pair, which UTF-8 cannot."""

import re

from memroute.events import MAX_ID_CHARACTERS

_HALF_PAIR = re.compile("[\ud800-\udfff]")


def clean_text(text: str) -> str:
    return _HALF_PAIR.sub("\ufffd", text)


def clean_name(name: str) -> str:
    return clean_text(name).replace("\0", "").strip()[:MAX_ID_CHARACTERS]
