"""The files in deploy/ stay true to the product's settings, options and routes."""

import json
import re
import shlex
import shutil
import stat
import subprocess
import tomllib
from string import Template

import pytest
import yaml

from memroute import Settings
from memroute.settings import Role, load_settings
from tests.support.command_line import commands
from tests.support.live import WEB_SECRET, serving
from tests.support.manual import ROOT

DEPLOY = ROOT / "deploy"
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
UNIT = (DEPLOY / "memroute.service").read_text()
SERVE = dict(commands())["serve",]


@pytest.fixture
def secrets_file(tmp_path):
    subprocess.run([shutil.copy(DEPLOY / "make-secrets", tmp_path)], check=True, capture_output=True)
    return tmp_path / ".env"


def variables(path):
    return dict(line.split("=", 1) for line in path.read_text().splitlines())


def services(name, secrets=None):
    text = re.sub(r"\$\{(\w+):\?[^}]*\}", r"$\1", (DEPLOY / name).read_text())
    return yaml.safe_load(Template(text).substitute(secrets or {}))["services"]


def test_secrets_are_private_random_and_never_replaced(secrets_file):
    made = variables(secrets_file)
    secrets_file.write_text("MEMROUTE_TOKEN=mine")
    subprocess.run([secrets_file.with_name("make-secrets")], check=True, capture_output=True)
    again = variables(secrets_file)

    assert again.keys() == made.keys() and again["MEMROUTE_TOKEN"] == "mine"
    assert len({*made.values(), *again.values()}) == 2 * len(made)
    assert stat.S_IMODE(secrets_file.stat().st_mode) == 0o600


def test_the_clusters_nodes_have_valid_settings_and_every_role(secrets_file, data, monkeypatch):
    secrets, roles = variables(secrets_file), []
    for service in services("compose.cluster.yaml", secrets).values():
        if "extends" in service:
            for name, value in (secrets | service["environment"]).items():
                monkeypatch.setenv(name, value)
            settings = load_settings(data)
            assert settings.store and settings.stream and settings.cold and settings.token and settings.metrics_token
            roles.append(service["environment"]["MEMROUTE_ROLES"])

    assert sorted(roles) == sorted(Role)


def test_every_variable_is_one_that_memroute_reads():
    text = "".join(path.read_text() for path in DEPLOY.iterdir() if not path.name.startswith("."))
    known = {f"MEMROUTE_{name.upper()}" for name in Settings.model_fields} | {param.envvar for param in SERVE.params}

    assert {name.partition("__")[0] for name in re.findall(r"MEMROUTE_\w+", text)} <= known


def test_only_the_front_door_is_published_and_no_secret_has_a_default(secrets_file):
    for name in ("compose.yaml", "compose.cluster.yaml"):
        found = services(name, variables(secrets_file)).values()
        assert [port for service in found for port in service.get("ports", ())] == ["127.0.0.1:8700:8700"]
        assert not re.search(r"\$\{\w+(?!\w|:\?)", (DEPLOY / name).read_text())


def test_the_image_and_the_unit_start_the_server_with_real_options_and_not_as_root():
    image = json.loads(re.search(r"^CMD (.*)", DOCKERFILE, re.MULTILINE)[1])
    unit = shlex.split(re.search(r"^ExecStart=(.*)", UNIT, re.MULTILINE)[1])[1:]

    for command, *options in (image, unit):
        assert (command, SERVE.make_context(command, options).params["port"]) == ("serve", 8700)
    assert "\nUSER 10001:10001\n" in DOCKERFILE and "\nUser=memroute\n" in UNIT


def test_the_image_is_built_from_files_and_extras_that_exist():
    copied = {name for line in re.findall(r"^COPY (?!--)(.*)", DOCKERFILE, re.MULTILINE) for name in line.split()[:-1]}
    admitted = set(re.findall(r"^!([^/\n]+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]

    assert copied == admitted and all((ROOT / name).exists() for name in copied)
    assert set(re.search(r'"\.\[(.*)\]"', DOCKERFILE)[1].split(",")) <= extras.keys()


async def test_the_paths_that_are_probed_answer(data):
    paths = re.findall(r"GET'?,? '?(/[\w/]+)", DOCKERFILE + (DEPLOY / "haproxy.cfg").read_text())
    async with serving(data, webchat={"secret": WEB_SECRET}) as live:
        assert [(await live.call(path)).status_code for path in paths] == [200] * 3


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="docker-compose is not on PATH")
@pytest.mark.parametrize("name", ["compose.yaml", "compose.cluster.yaml"])
def test_compose_accepts_the_file(secrets_file, name):
    """This needs no Docker engine."""
    subprocess.run(["docker-compose", "--env-file", secrets_file, "-f", DEPLOY / name, "config", "-q"], check=True)
