"""Builds invented Slack exports.

export = SlackExport()
export.user("U1", "Ann")
export.channel("C1", "general", ["U1"])
export.say("C1", "U1", "Atlas slips to May 9")
export.write_zip(tmp_path / "export.zip")
"""

import json
import zipfile
from datetime import UTC, datetime, timedelta


class SlackExport:
    def __init__(self, team="T1", start=datetime(2024, 1, 2, 9, tzinfo=UTC)):
        self.team = team
        self.clock = start
        self.files = {"users.json": [], "channels.json": []}  # records by file name; bytes are written as they are
        self._folders = {}

    def user(self, id, name, **fields):
        self.files["users.json"].append({"id": id, "team_id": self.team, "profile": {"display_name": name}, **fields})

    def channel(self, id, name, members, index="channels.json", **fields):
        self.files.setdefault(index, []).append({"id": id, "name": name, "members": members, **fields})
        self._folders[id] = name

    def private(self, id, name, members, **fields):
        self.channel(id, name, members, "groups.json", **fields)

    def dm(self, id, members):
        self.files.setdefault("dms.json", []).append({"id": id, "members": members})

    def say(self, channel, user, text, at=None, **fields):
        """Adds a message, by default a minute after the last, and returns its `ts`."""
        self.clock = at or self.clock + timedelta(minutes=1)
        record = {"type": "message", "user": user, "text": text, "ts": f"{self.clock.timestamp():.6f}", **fields}
        self.files.setdefault(f"{self._folders.get(channel, channel)}/{self.clock:%Y-%m-%d}.json", []).append(record)
        return record["ts"]

    def contents(self):
        for name, records in self.files.items():
            yield name, records if isinstance(records, bytes) else json.dumps(records, indent=4).encode()

    def write_zip(self, path, prefix=""):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in self.contents():
                archive.writestr(prefix + name, content)
        return path

    def write_folder(self, path):
        for name, content in self.contents():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(content)
        return path
