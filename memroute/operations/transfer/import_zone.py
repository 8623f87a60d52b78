"""Gives a new memory the time zone of the export that is imported into it."""

from zoneinfo import ZoneInfo

import tomlkit

from memroute.errors import InvalidInputError, StorageError
from memroute.files import write_privately
from memroute.operations.parts import Parts
from memroute.settings import settings_path
from memroute.store import exporting


def adopt_zone(parts: Parts, zone: ZoneInfo) -> str:
    """The zone decides what "tomorrow" meant, and so the facts' values and ids. Returns a note for the summary."""
    with parts.database.read() as connection:
        is_empty = not exporting.count(connection, exporting.Selection(None))
    path = settings_path(parts.folder)
    # A file outside the folder may be that of other memories too, and other machines would not read one inside it.
    is_ours_to_set = path.parent == parts.folder and not parts.database.is_shared
    if not (is_empty and is_ours_to_set) or "timezone" in parts.settings.model_fields_set:
        raise InvalidInputError(
            f"the export was made where `timezone` is {zone}, but here it is {parts.settings.timezone}: dates in its "
            f"messages would be read differently, and corrections to them lost. Import it with MEMROUTE_TIMEZONE={zone}"
        )
    try:
        document = tomlkit.parse(path.read_text(encoding="utf-8-sig") if path.exists() else "")
        document["timezone"] = zone.key
        write_privately(path, tomlkit.dumps(document))
    except OSError as error:
        raise StorageError(f"the export's time zone cannot be saved in {path}: {error.strerror}") from None
    parts.settings = parts.settings.model_copy(update={"timezone": zone})
    parts.recorder.zone = parts.router.zone = zone
    return f"`timezone` is now {zone}, as in the export, and is saved in {path}. Restart any server on this folder."
