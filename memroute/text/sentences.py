"""Splits a text into whole sentences, in English and Chinese alike."""

import regex

LONGEST_SENTENCE = 400  # characters; an excerpt may cut a longer one

_BREAK = regex.compile(
    r"""
    [\r\n]+
    | (?<=[。！？；][”」』）]?)(?![”」』）。！？])
    | (?<=[!?])(?=\p{Han})
    | (?<=[.!?…]["'”’)]?)
      (?<!\b(?:mr|mrs|ms|dr|prof|st|vs|e\.g|i\.e|no|approx|[a-z])\.)  # an abbreviation or an initial
      (?<!(?:^|\n)\d\d?\.)  # the number of a list item
      \s+
    """,
    regex.VERBOSE | regex.IGNORECASE,
)


def split_sentences(text: str) -> list[str]:
    """Each sentence is a part of `text`, unchanged."""
    return [sentence for part in _BREAK.split(text) if (sentence := part.strip())]
