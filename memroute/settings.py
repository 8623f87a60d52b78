"""Settings, from one TOML file and the environment. The environment wins.

`make docs` copies the docstrings of the sections and their fields to docs/settings.md.
"""

import os
import re
import tomllib
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, get_args
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    AnyHttpUrl,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict, SettingsError

from memroute.errors import InvalidInputError, describe_problems
from memroute.events import Address

FILE_NAME = "memroute.toml"
DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


class _Section(BaseModel):
    """A table of the settings file. An unknown key is refused."""

    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)


class IndexSettings(_Section):
    """`[index]`: the keyword search engine."""

    engine: Literal["tantivy", "whoosh"] = "tantivy"
    """`whoosh` is much slower, and needs the extra of that name as well as Tantivy. A change rebuilds the index."""


class EmbeddingSettings(_Section):
    """`[embeddings]`: the local models for matching by meaning."""

    enabled: bool = True
    """`false` matches by words only, and downloads nothing."""
    model: str = DEFAULT_MODEL
    """A model on Hugging Face, or a folder."""
    revision: str | None = None
    """The revision to fetch of a model that you name."""
    multilingual: str | None = None
    """The model for messages that are not in English. The default model brings its own, and `""` means none."""

    @property
    def multilingual_model(self) -> str:
        """The model for messages that are not in English. Empty if `model` reads them all."""
        if self.multilingual is None:
            return MULTILINGUAL_MODEL if self.model == DEFAULT_MODEL else ""
        return self.multilingual


class EntitySettings(_Section):
    """`[entities]`: help with finding names."""

    pipelines: tuple[str, ...] = ()
    """Installed spaCy pipelines to run in the background, such as `en_core_web_sm`."""


class DecisionSettings(_Section):
    """`[decisions]`: the record of each context."""

    keep_days: Annotated[float, Field(gt=0, le=3650)] = 7
    """How many days an explanation is kept."""


class CompactionSettings(_Section):
    """`[compaction]`: when old messages are reduced to key points and moved to the cold store."""

    schedule: str = "*/15 * * * *"
    """A crontab line in `timezone`, with weekdays by name, or `off`."""
    after_days: Annotated[float, Field(ge=0, le=36500)] = 30
    """A block is due once its last message is this many days old."""
    after_messages: Annotated[int, Field(ge=1)] = 10_000
    """A block is also due once its channel has this many newer hot messages."""


def _shaped(pattern: str, expected: str) -> AfterValidator:
    def check(value: str | SecretStr) -> str | SecretStr:
        if not re.fullmatch(pattern, value if isinstance(value, str) else value.get_secret_value(), re.ASCII):
            raise ValueError(f"should be {expected}")
        return value

    return AfterValidator(check)


def _base_url(url: str) -> str:
    try:
        AnyHttpUrl(url)
    except ValidationError as error:
        raise ValueError(f"should be a URL: {error.errors()[0]['ctx']['error']}") from None
    return url.rstrip("/")


# A pasted token often brings a space or a line break along.
_Secret = Annotated[
    SecretStr, Field(min_length=1), BeforeValidator(lambda value: value.strip() if isinstance(value, str) else value)
]
_Url = Annotated[str, _shaped(r"https?://\S+", "a URL that starts with http:// or https://"), AfterValidator(_base_url)]
_Origin = Annotated[
    _Url,
    _shaped(r"https?://[\w.:\[\]-]+", "a site's origin, such as https://example.com"),
    AfterValidator(lambda origin: str(AnyHttpUrl(origin)).rstrip("/")),  # as browsers send it: lower case, no :443
]


class LlmSettings(_Section):
    """`[llm]`: an optional OpenAI-compatible endpoint, for answers, key points, facts and the proxy."""

    url: _Url
    """The base URL, such as `https://api.openai.com/v1`."""
    model: Annotated[str, Field(min_length=1)]
    """The model's name."""
    key: SecretStr | None = None
    """The API key, if the endpoint needs one."""
    extract_facts: bool = True
    """Whether the LLM reads new messages for facts."""
    rewrite_questions: bool = True
    """Whether the LLM rewords a question that matches the history only weakly."""


class StoreSettings(_Section):
    """`[store]`: keep the store in PostgreSQL, and not in the data folder's SQLite file."""

    url: Annotated[_Secret, _shaped(r"postgres(ql)?://\S*", "a URL such as postgresql://user:password@host/memroute")]
    """A libpq URL, such as `postgresql://user:password@host/memroute`."""


class StreamSettings(_Section):
    """`[stream]`: pass incoming events to the workers through Redis."""

    url: Annotated[_Secret, _shaped(r"(rediss?|unix)://\S+", "a URL such as redis://:password@host:6379/0")]
    """A URL such as `redis://:password@host:6379/0`."""


class ColdSettings(_Section):
    """`[cold]`: keep compacted originals in S3, and not in the data folder. The keys come from `AWS_*` variables."""

    url: Annotated[str, _shaped(r"s3://[^\s/@]+(/\S*)?", "a URL such as s3://bucket/prefix")]
    """A URL such as `s3://bucket/prefix`."""


class Role(StrEnum):
    """A part of the work that a node can take on. `memroute serve` takes all of them unless told otherwise."""

    API = "api"
    ADAPTERS = "adapters"
    WORKER = "worker"
    COMPACTOR = "compactor"


class WebhookSettings(_Section):
    """`[webhook]`: post a notice of each changed fact to your own server."""

    url: Annotated[str, _shaped(r"https?://\S+", "a URL")]
    """Where to post it."""
    secret: Annotated[SecretStr, Field(min_length=16)]
    """The key that signs it, of 16 characters or more."""


class BotSettings(_Section):
    """`[bot]`: the built-in bot."""

    replies: bool = True
    """`false` only records chats, with no answers, commands or notices."""
    instructions: str = "You are a helpful assistant in a chat. Answer briefly, in the language of the question."
    """The start of the LLM's system prompt."""
    budget: Annotated[int, Field(ge=100, le=200_000)] = 1000
    """The most tokens of context for each answer."""
    replies_per_person_hour: Annotated[int, Field(ge=1)] = 60
    """The most answers an hour for one person. Linked accounts count together."""
    replies_per_hour: Annotated[int, Field(ge=1)] = 2000
    """The most answers an hour for everyone together."""


class PlatformSettings(_Section):
    """A chat platform's section. Giving `Settings` a field of this kind is all that registers the platform.

    The field's name is also the name of its package under `memroute.adapters`, and of its extra if it has one.
    """

    adapter: ClassVar[str]  # the adapter's class in that package
    questions: ClassVar[dict[str, str]] = {}  # what `memroute init` asks, by setting


class TelegramSettings(PlatformSettings):
    """`[telegram]`: run a Telegram bot."""

    adapter = "TelegramAdapter"
    questions: ClassVar = {"token": "Telegram: the bot's token, from @BotFather"}

    token: Annotated[_Secret, _shaped(r"\d+:[\w-]+", "the token from @BotFather, such as 123456:ABC-def")]
    """The bot's token, from @BotFather."""
    webhook_url: _Url | None = None
    """This server's public HTTPS address, to receive updates at `/hooks/telegram`. Without it, the bot polls."""
    api_url: _Url = "https://api.telegram.org"
    """The Bot API server, if you run your own."""


class SlackWorkspaceSettings(_Section):
    """One Slack workspace. Set `app_token` for Socket Mode, or `signing_secret` for HTTP events."""

    bot_token: Annotated[_Secret, _shaped(r"xoxb-[\w-]+", "the Bot User OAuth Token, which starts with xoxb-")]
    """The Bot User OAuth Token, which starts with `xoxb-`."""
    app_token: Annotated[_Secret, _shaped(r"xapp-[\w-]+", "an app-level token, which starts with xapp-")] | None = None
    """An app-level token for Socket Mode, which starts with `xapp-`."""
    signing_secret: _Secret | None = None
    """In place of `app_token`, to receive HTTP events at `/hooks/slack`."""
    team_id: str | None = None
    """The workspace to serve. Only an org-wide Enterprise Grid token needs it."""
    join_public_channels: bool = False
    """Whether to join every public channel that is not shared with another workspace."""
    backfill_days: Annotated[float, Field(ge=0, le=10_000)] = 90
    """How many days of history to fetch from a channel that is new to the bot."""
    api_url: _Url = "https://slack.com/api"
    """The API's address, which differs on GovSlack."""

    @model_validator(mode="after")
    def _can_receive(self) -> Self:
        if not (self.app_token or self.signing_secret):
            raise ValueError("needs app_token for Socket Mode, or signing_secret for HTTP events")
        return self


class SlackSettings(PlatformSettings, SlackWorkspaceSettings):
    """`[slack]`: run a Slack app."""

    adapter = "SlackAdapter"
    questions: ClassVar = {
        "bot_token": "Slack: the Bot User OAuth Token (`memroute slack-manifest` describes the app)",
        "app_token": "Slack: an app-level token, for Socket Mode",
        "signing_secret": "Slack: or else the signing secret, for HTTP events",
        "join_public_channels": "Slack: join and record every public channel?",
    }

    workspaces: dict[Annotated[str, _shaped(r"[\w-]+", "a name such as acme")], SlackWorkspaceSettings] = {}
    """More workspaces, each as `[slack.workspaces.NAME]` with the keys above."""


class WebChatSettings(PlatformSettings):
    """`[webchat]`: serve a chat page at `/chat/`."""

    adapter = "WebChat"

    secret: Annotated[_Secret, _shaped(r".{32,}", "at least 32 characters")]
    """The key that signs visitors' tokens, of 32 characters or more. Keep it on your servers."""
    origins: tuple[_Origin, ...] = ()
    """The sites that may embed the page, such as `["https://shop.example"]`."""
    guests: bool = False
    """Whether to admit visitors who have no token."""
    title: str = "Assistant"
    """The page's heading."""


class WeChatSettings(PlatformSettings):
    """`[wechat]`: run a WeChat Official Account in safe mode."""

    adapter = "WeChatAdapter"
    questions: ClassVar = {
        "app_id": "WeChat Official Account: the AppID",
        "app_secret": "WeChat: the AppSecret",
        "token": "WeChat: the Token of the server settings",
        "aes_key": "WeChat: the EncodingAESKey",
    }

    app_id: str
    """The AppID."""
    app_secret: _Secret
    """The AppSecret."""
    token: _Secret
    """The Token of the account's server settings."""
    aes_key: Annotated[_Secret, _shaped(r"[A-Za-z0-9+/]{43}", "the EncodingAESKey, of 43 characters")]
    """The EncodingAESKey, of 43 characters."""
    api_url: _Url = "https://api.weixin.qq.com"
    """The API's address, or that of a proxy with a fixed IP address."""


class DiscordSettings(PlatformSettings):
    """`[discord]`: run a Discord bot."""

    adapter = "DiscordAdapter"
    questions: ClassVar = {"token": "Discord: the bot's token, from the Developer Portal"}

    token: Annotated[_Secret, _shaped(r"[\w-]+\.[\w-]+\.[\w-]+", "the token from the Bot page, which has two dots")]
    """The bot's token, from the Developer Portal."""
    backfill_days: Annotated[float, Field(ge=0, le=10_000)] = 90
    """How many days of history to fetch from a channel that is new to the bot."""


class FeishuSettings(PlatformSettings):
    """`[feishu]`: run a Feishu or Lark app."""

    adapter = "FeishuAdapter"
    questions: ClassVar = {
        "app_id": "Feishu or Lark: the App ID",
        "app_secret": "Feishu: the App Secret",
        "api_url": "Feishu: nothing, or for Lark https://open.larksuite.com",
    }

    app_id: Annotated[str, _shaped(r"cli_\w+", "the App ID, which starts with cli_")]
    """The App ID, which starts with `cli_`."""
    app_secret: _Secret
    """The App Secret."""
    api_url: Annotated[
        _Url, _shaped(r"https://[\w.:-]+|http://127\.0\.0\.1:\d+", "an origin such as https://open.larksuite.com")
    ] = "https://open.feishu.cn"
    """For Lark, `https://open.larksuite.com`."""


class Settings(BaseSettings):
    """All of memroute's settings. `load_settings` reads them from a data folder.

    An environment variable can set any of them: `MEMROUTE_BOT__BUDGET` is `budget` under `[bot]`.
    """

    model_config = SettingsConfigDict(
        env_prefix="MEMROUTE_", env_nested_delimiter="__", env_ignore_empty=True, frozen=True, extra="forbid"
    )

    token: Annotated[SecretStr, Field(min_length=1)] | None = None
    """The first operator's token. Without it, one is made and kept in the data folder."""
    metrics_token: Annotated[_Secret, Field(min_length=16)] | None = None
    """A token that reads only `/metrics`, of 16 characters or more."""
    encryption_key: Annotated[SecretStr, Field(min_length=12)] | None = None
    """Encrypts the cold store and backups. It has 12 characters or more."""
    previous_encryption_key: Annotated[SecretStr, Field(min_length=12)] | None = None
    """The old key, while you change to a new one."""
    mask_secrets: bool = True
    """Whether to mask credentials in text that goes to a model or a chat."""
    timezone: ZoneInfo = Field(default_factory=lambda: ZoneInfo("UTC"))
    """The zone for dates in messages and questions, for times that you type or see, and for schedules."""
    store: StoreSettings | None = None
    stream: StreamSettings | None = None
    cold: ColdSettings | None = None
    index: IndexSettings = IndexSettings()
    embeddings: EmbeddingSettings = EmbeddingSettings()
    entities: EntitySettings = EntitySettings()
    decisions: DecisionSettings = DecisionSettings()
    compaction: CompactionSettings = CompactionSettings()
    llm: LlmSettings | None = None
    webhook: WebhookSettings | None = None
    bot: BotSettings = BotSettings()
    teams: dict[Address, tuple[Address, ...]] = {}
    """For each team's id, the chats that it trusts."""
    telegram: TelegramSettings | None = None
    slack: SlackSettings | None = None
    webchat: WebChatSettings | None = None
    wechat: WeChatSettings | None = None
    discord: DiscordSettings | None = None
    feishu: FeishuSettings | None = None

    @field_validator("timezone", mode="wrap")
    @classmethod
    def _is_a_zone(cls, value: object, read: Callable[[object], ZoneInfo]) -> ZoneInfo:
        try:
            return read(value)
        except OSError:  # a folder of zones, such as Asia
            raise ValueError("should be a time zone, such as Asia/Shanghai") from None

    @property
    def secret_key(self) -> str | None:
        """The encryption key as a plain string, or None if there is none."""
        return self.encryption_key.get_secret_value() if self.encryption_key else None

    @property
    def previous_secret_key(self) -> str | None:
        """Likewise the key that is being replaced, which is only used to read."""
        return self.previous_encryption_key.get_secret_value() if self.previous_encryption_key else None


PLATFORMS: dict[str, type[PlatformSettings]] = {
    name: kind
    for name, field in Settings.model_fields.items()
    for kind in get_args(field.annotation)
    if isinstance(kind, type) and issubclass(kind, PlatformSettings)
}


class _FileSettings(Settings):
    """Settings made from a file's values, which the environment overrides."""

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


def settings_problems(values: dict[str, Any]) -> list[ErrorDetails]:
    """What `load_settings` would refuse in a file with these values, taken together with the environment."""
    try:
        _with_environment(values)
    except ValidationError as error:
        return error.errors()
    return []


def _with_environment(values: dict[str, Any]) -> Settings:
    try:
        return _FileSettings(**values)
    except SettingsError as error:
        raise InvalidInputError(f"bad setting in the environment: {error}; lists and tables are JSON") from None


def settings_path(data: Path) -> Path:
    """The settings file for this data folder: the one that `MEMROUTE_CONFIG` names, or else its `memroute.toml`."""
    return Path(os.environ.get("MEMROUTE_CONFIG") or data / FILE_NAME)


def load_settings(data: Path) -> Settings:
    """Read the file that `MEMROUTE_CONFIG` names, or else `memroute.toml` in the data folder if there is one."""
    path = settings_path(data)
    values: dict[str, Any] = {}
    try:
        if path != data / FILE_NAME or path.exists():
            values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InvalidInputError(f"{path} cannot be read as TOML: {error}") from None
    try:
        return _with_environment(values)
    except ValidationError as error:
        raise InvalidInputError(
            f"bad setting in {path} or the environment: {describe_problems(error.errors())}"
        ) from None
