"""Starts real PostgreSQL, Redis and an S3 server (SeaweedFS) on the loopback interface.

Each is a context manager. In between it can be stopped, killed and started again, on the same port and data.
"""

import json
import os
import pwd
import random
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest
import redis
from obstore.exceptions import BaseError
from obstore.store import S3Store

PASSWORD = "hunter2-of-the-engine"
_PATIENCE = 60


def require(program):
    """Skips a test that lacks its program, except in CI."""
    if not shutil.which(program):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not on PATH")


def free_port():
    """Below the range of outgoing connections, one of which could take it while its server is down."""
    while True:
        port = random.SystemRandom().randrange(15_000, 32_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class Engine:
    program = ""
    user = None
    stop_signal = signal.SIGTERM
    not_ready = ()

    def __enter__(self):
        self.port, self.process = free_port(), None
        self.folder = Path(tempfile.mkdtemp(prefix=f"memroute-{self.program}-"))
        try:
            self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder)

    def prepare(self):
        pass

    def start(self):
        """Returns once it answers. Does nothing if it is running."""
        if self.process:
            return None
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(self.command(), stdout=log, stderr=log, cwd=self.folder, user=self.user)
        deadline = time.monotonic() + _PATIENCE
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(*self.not_ready):
                return self.probe()
            time.sleep(0.03)
        raise RuntimeError(f"{self.program} did not start:\n{(self.folder / 'log').read_text()[-3000:]}")

    def stop(self):
        self._end(self.stop_signal)

    def kill(self):
        self._end(signal.SIGKILL)

    def restart(self):
        self.stop()
        self.start()

    def files(self):
        return [path for path in self.folder.rglob("*") if path.is_file()]

    def _end(self, how):
        if self.process:
            self.process.send_signal(how)
            self.process.wait()
            self.process = None


class Postgres(Engine):
    """`Postgres(fsync="off")` sets options of the server."""

    program = "postgres"
    user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    stop_signal = signal.SIGINT  # which does not wait for clients to leave
    not_ready = (psycopg.OperationalError,)

    def __init__(self, **options):
        self._options = {"listen_addresses": "127.0.0.1", "unix_socket_directories": "", **options}

    def prepare(self):
        if self.user:
            os.chown(self.folder, pwd.getpwnam(self.user).pw_uid, -1)
        initdb = [Path(shutil.which(self.program)).resolve().with_name("initdb"), "data", "--username=postgres"]
        options = ["--no-sync", "--encoding=UTF8", "--locale=C", "--auth=trust"]
        subprocess.run([*initdb, *options], check=True, stdout=subprocess.DEVNULL, cwd=self.folder, user=self.user)
        rules = "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n"
        (self.folder / "data/pg_hba.conf").write_text(rules)

    def command(self):
        options = [f"--{name}={value}" for name, value in self._options.items()]
        return [self.program, "-D", "data", "-p", str(self.port), *options]

    def probe(self):
        if not self.run("SELECT 1 FROM pg_roles WHERE rolname = 'memroute'"):
            self.run(f"CREATE ROLE memroute LOGIN PASSWORD '{PASSWORD}'")

    def kill(self):
        """Every process quits at once with nothing flushed, and the next start recovers as after a crash."""
        self._end(signal.SIGQUIT)

    def run(self, statement, url=None):
        """As the superuser, in the database of `url`."""
        name = url.rpartition("/")[2] if url else "postgres"
        with psycopg.connect(host="127.0.0.1", port=self.port, user="postgres", dbname=name, autocommit=True) as admin:
            cursor = admin.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def new_url(self):
        """An empty database of an ordinary user's. Like most, it sorts text by a language's rules."""
        name = f"memory_{secrets.token_hex(6)}"
        self.run(f"CREATE DATABASE {name} OWNER memroute TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en'")
        return f"postgresql://memroute:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def drop(self, url):
        self.run(f"DROP DATABASE {url.rpartition('/')[2]} (FORCE)")


class Redis(Engine):
    """`Redis(appendonly="no")` sets options of the server."""

    program = "redis-server"
    not_ready = (redis.ConnectionError,)

    def __init__(self, **options):
        durable = {"appendonly": "yes", "appendfsync": "always", "maxmemory_policy": "noeviction", "save": ""}
        self._options = {"bind": "127.0.0.1", "requirepass": PASSWORD, **durable, **options}

    @property
    def url(self):
        return f"redis://:{PASSWORD}@127.0.0.1:{self.port}/0"

    def command(self):
        options = [word for name, value in self._options.items() for word in (f"--{name.replace('_', '-')}", value)]
        return [self.program, "--port", str(self.port), *map(str, options)]

    def probe(self):
        with redis.Redis.from_url(self.url) as client:
            client.dbsize()

    def new_url(self):
        """Empties the server."""
        with redis.Redis.from_url(self.url) as client:
            client.flushall()
        return self.url


class _Seaweed(Engine):
    program = "weed"
    stop_signal = signal.SIGKILL  # it takes half a minute to stop by itself
    not_ready = (BaseError, OSError)
    port_options = ()

    def prepare(self):
        self.ports = {name: free_port() for name in self.port_options}

    def __exit__(self, *_):
        super().__exit__()
        for port in self.ports.values():
            for leftover in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                leftover.unlink()

    def listening(self):
        return ["-ip.bind=127.0.0.1", *(f"-{name}={port}" for name, port in self.ports.items())]


class _Volumes(_Seaweed):
    port_options = tuple(f"{name}.port{kind}" for name in ("master", "volume", "filer") for kind in ("", ".grpc"))

    def command(self):
        return [
            *(self.program, "server", "-dir=.", "-ip=127.0.0.1", "-master.telemetry=false", "-master.peers=none"),
            *("-volume.max=100", "-volume.minFreeSpace=0", "-filer", "-filer.localSocket=filer.sock"),
            *self.listening(),
        ]

    def probe(self):
        socket.create_connection(("127.0.0.1", self.ports["filer.port.grpc"])).close()


class S3(_Seaweed):
    """Only the S3 front is stopped and started: the volumes behind it stall writes for their first 15 seconds."""

    port_options = ("port.grpc",)
    _volumes = None

    def prepare(self):
        super().prepare()
        keys = [{"accessKey": "memroute", "secretKey": PASSWORD}]
        identity = {"name": "memroute", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self._volumes = _Volumes().__enter__()

    def __exit__(self, *_):
        super().__exit__()
        if self._volumes:
            self._volumes.__exit__()

    @property
    def environment(self):
        """Every variable that names an endpoint or a key, so that a client turns to nothing else."""
        endpoints = ("AWS_ENDPOINT", "AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3")
        keys = {"AWS_ACCESS_KEY_ID": "memroute", "AWS_SECRET_ACCESS_KEY": PASSWORD, "AWS_REGION": "us-east-1"}
        return dict.fromkeys(endpoints, f"http://127.0.0.1:{self.port}") | keys | {"AWS_ALLOW_HTTP": "true"}

    def command(self):
        filer = "-filer=127.0.0.1:{}.{}".format(*map(self._volumes.ports.get, ("filer.port", "filer.port.grpc")))
        options = ["-config=s3.json", f"-port={self.port}", "-port.iceberg=0", "-localSocket=s3.sock"]
        return [self.program, "s3", filer, *options, *self.listening()]

    def probe(self):
        bucket = self.objects("s3://memroute")
        bucket.put("ready", b"yes" * 1000)  # which makes the bucket
        bucket.get("ready").bytes()

    def objects(self, url):
        """A client of what lies under `url`."""
        config = {name.lower(): value for name, value in self.environment.items() if "_URL" not in name}
        del config["aws_allow_http"]
        return S3Store.from_url(url, **config, client_options={"allow_http": True}, retry_config={"max_retries": 0})

    def new_url(self):
        """An empty prefix. A bucket would cost seven volumes."""
        return f"s3://memroute/{secrets.token_hex(6)}"
