"""The server's log, as plain lines or JSON."""

import json
import logging


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {"at": self.formatTime(record), "level": record.levelname, "logger": record.name}
        return json.dumps(fields | {"message": super().format(record)})


def log_to_stderr(*, as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines() if as_json else logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING)  # libraries' own notes may quote URLs with tokens
    logging.getLogger("memroute").setLevel(logging.INFO)
