"""The templates, and the filters that put times and sizes into words."""

from datetime import UTC, datetime

from jinja2 import Environment, PackageLoader, StrictUndefined, pass_context
from jinja2.runtime import Context

from memroute.extract.message_parts import describe

_UNITS = (("d", 86400), ("h", 3600), ("min", 60))
_SIZES = (("GB", 1e9), ("MB", 1e6), ("kB", 1e3))


@pass_context
def _local(context: Context, moment: datetime, pattern: str = "%Y-%m-%d %H:%M") -> str:
    return moment.astimezone(context["zone"]).strftime(pattern)


def _ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for unit, length in _UNITS:
        if count := int(abs(seconds) // length):
            return f"{count:,} {unit} ago" if seconds > 0 else f"in {count:,} {unit}"
    return "just now"


def _size(count: int) -> str:
    return next((f"{count / length:,.1f} {unit}" for unit, length in _SIZES if count >= length), f"{count} B")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {"local": _local, "ago": _ago, "size": _size, "counted": _counted, "number": "{:,}".format}
TEMPLATES.filters["origin"] = describe
