"""Settings, from one TOML file and the environment. The environment wins."""

import os
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict, SettingsError

from memroute.errors import InvalidInputError, describe_problems

FILE_NAME = "memroute.toml"
DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class IndexSettings(_Section):
    engine: Literal["tantivy", "whoosh"] = "tantivy"


class EmbeddingSettings(_Section):
    enabled: bool = True
    model: str = DEFAULT_MODEL
    revision: str | None = None


class EntitySettings(_Section):
    pipelines: tuple[str, ...] = ()


class DecisionSettings(_Section):
    keep_days: Annotated[float, Field(gt=0, le=3650)] = 7


class CompactionSettings(_Section):
    schedule: str = "*/15 * * * *"
    after_days: Annotated[float, Field(ge=0, le=36500)] = 30
    after_messages: Annotated[int, Field(ge=1)] = 10_000


class LlmSettings(_Section):
    url: str
    model: str
    key: SecretStr | None = None


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="MEMROUTE_", env_nested_delimiter="__", frozen=True, extra="forbid")

    token: Annotated[SecretStr, Field(min_length=1)] | None = None
    encryption_key: Annotated[SecretStr, Field(min_length=12)] | None = None
    timezone: ZoneInfo = Field(default_factory=lambda: ZoneInfo("UTC"))
    index: IndexSettings = IndexSettings()
    embeddings: EmbeddingSettings = EmbeddingSettings()
    entities: EntitySettings = EntitySettings()
    decisions: DecisionSettings = DecisionSettings()
    compaction: CompactionSettings = CompactionSettings()
    llm: LlmSettings | None = None

    @property
    def secret_key(self) -> str | None:
        return self.encryption_key.get_secret_value() if self.encryption_key else None


class _FileSettings(Settings):
    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings


def load_settings(data: Path) -> Settings:
    """Read the file that `MEMROUTE_CONFIG` names, or else `memroute.toml` in the data folder if there is one."""
    named = os.environ.get("MEMROUTE_CONFIG")
    path = Path(named) if named else data / FILE_NAME
    values: dict[str, Any] = {}
    try:
        if named or path.exists():
            values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InvalidInputError(f"{path} cannot be read as TOML: {error}") from None
    try:
        return _FileSettings(**values)
    except ValidationError as error:
        raise InvalidInputError(
            f"bad setting in {path} or the environment: {describe_problems(error.errors())}"
        ) from None
    except SettingsError as error:
        raise InvalidInputError(f"bad setting in the environment: {error}; lists and tables are JSON") from None
