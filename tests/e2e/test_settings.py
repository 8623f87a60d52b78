import pytest

from memroute import InvalidInputError, Memory


@pytest.fixture
def settings_from(tmp_path):
    def read(toml):
        (tmp_path / "memroute.toml").write_bytes(toml.encode() if isinstance(toml, str) else toml)
        return Memory(tmp_path).settings

    return read


def test_no_file_is_needed(data):
    settings = Memory(data).settings

    assert (settings.timezone.key, settings.index.engine, settings.llm) == ("UTC", "tantivy", None)


def test_the_environment_overrides_the_file_one_value_at_a_time(settings_from, monkeypatch):
    monkeypatch.setenv("MEMROUTE_COMPACTION__AFTER_DAYS", "5")
    settings = settings_from('timezone = "Asia/Shanghai"\n[compaction]\nafter_days = 9\nafter_messages = 70\n')

    assert settings.timezone.key == "Asia/Shanghai"
    assert (settings.compaction.after_days, settings.compaction.after_messages) == (5, 70)


def test_a_file_saved_on_windows_reads_the_same(settings_from):
    assert settings_from('\ufeff# 设置\r\n[index]\r\nengine = "whoosh"\r\n').index.engine == "whoosh"


def test_a_named_file_must_exist_and_replaces_the_folders(settings_from, tmp_path, monkeypatch):
    monkeypatch.setenv("MEMROUTE_CONFIG", str(tmp_path / "other.toml"))
    with pytest.raises(InvalidInputError, match=r"other\.toml"):
        settings_from("")

    (tmp_path / "other.toml").write_text("decisions.keep_days = 2")
    assert settings_from("decisions.keep_days = 3").decisions.keep_days == 2


@pytest.mark.parametrize(
    ("toml", "cause"),
    [
        ('timezone = "Beijing"', "timezone"),
        ('timezone = "Asia"', "timezone"),
        ('time_zone = "UTC"', "time_zone"),
        ('[index]\nengine = "lucene"', r"index\.engine"),
        ("[decisions]\nkeep_days = 0", r"decisions\.keep_days"),
        ("\n\ntimezone = UTC", "line 3"),
        ('timezone = "UTC"'.encode("utf-16"), "utf-8"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(settings_from, toml, cause):
    with pytest.raises(InvalidInputError, match=rf"memroute\.toml.*{cause}"):
        settings_from(toml)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("DECISIONS__KEEP_DAYS", "a week", r"decisions\.keep_days"),
        ("INDEX__ENGIN", "whoosh", r"index\.engin"),
        ("INDEX", "whoosh", "index"),
    ],
)
def test_a_bad_variable_is_named(data, monkeypatch, name, value, cause):
    monkeypatch.setenv(f"MEMROUTE_{name}", value)

    with pytest.raises(InvalidInputError, match=cause):
        Memory(data)


def test_secrets_are_not_shown(settings_from):
    assert "hunter2" not in repr(settings_from('token = "hunter2"'))
    with pytest.raises(InvalidInputError, match="encryption_key") as refusal:
        settings_from('encryption_key = "hunter2"')
    assert "hunter2" not in str(refusal.value)
