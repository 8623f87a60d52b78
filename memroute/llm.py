"""The optional client for an OpenAI-compatible chat endpoint. httpx is slow to import, so it waits for one."""

import time
from typing import TYPE_CHECKING, Self

from pydantic import BaseModel, Field, ValidationError

from memroute.errors import InvalidInputError, MemrouteError
from memroute.settings import LlmSettings

if TYPE_CHECKING:
    import httpx

_LONGEST_REPLY_BYTES = 4 << 20
_TIMEOUT_SECONDS = 60
_HINTS = {
    400: "check the model's name and its context length",
    401: "check the API key",
    403: "check the API key",
    404: "check the model's name and the base URL, which usually ends in /v1",
    429: "the rate limit or quota is used up",
}


class LlmError(MemrouteError):
    """The LLM could not be asked, or its answer cannot be used."""


class _Message(BaseModel):
    content: str | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)


class Llm:
    """Safe to share between threads. Errors never quote the endpoint, which may echo a key or a chat."""

    def __init__(self, base_url: str, model: str, api_key: str | None, timeout: float = _TIMEOUT_SECONDS) -> None:
        import httpx

        self.model = model
        self._timeout = timeout
        self._url = _completions_url(base_url)
        api_key = (api_key or "").strip()
        if not (api_key.isascii() and api_key.isprintable()):
            raise InvalidInputError("the LLM's API key holds a character that cannot be sent in a header")
        self._client = httpx.Client(timeout=timeout, headers={"Authorization": f"Bearer {api_key}"} if api_key else {})

    @classmethod
    def of(cls, settings: LlmSettings, timeout: float = _TIMEOUT_SECONDS) -> Self:
        return cls(settings.url, settings.model, settings.key.get_secret_value() if settings.key else None, timeout)

    def complete(self, messages: list[dict[str, str]]) -> str:
        """The model's whole answer, which is never empty."""
        try:
            choice = _Completion.model_validate_json(self._post(messages)).choices[0]
        except ValidationError:
            raise LlmError("the LLM endpoint's reply is not a chat completion: check the base URL") from None
        if choice.finish_reason in ("length", "content_filter"):
            raise LlmError(f"the LLM's answer was cut short ({choice.finish_reason})")
        if not choice.message.content or choice.message.content.isspace():
            raise LlmError("the LLM's answer is empty")
        return choice.message.content

    def close(self) -> None:
        self._client.close()

    def _post(self, messages: list[dict[str, str]]) -> bytearray:
        import httpx

        deadline = time.monotonic() + self._timeout
        body = bytearray()
        try:
            with self._client.stream("POST", self._url, json={"model": self.model, "messages": messages}) as response:
                if not response.is_success:
                    hint = _HINTS.get(response.status_code, httpx.codes.get_reason_phrase(response.status_code))
                    raise LlmError(f"the LLM endpoint answered HTTP {response.status_code}: {hint}")
                for piece in response.iter_bytes():
                    body += piece
                    if len(body) > _LONGEST_REPLY_BYTES:
                        raise LlmError(f"the LLM endpoint's reply is longer than {_LONGEST_REPLY_BYTES >> 20} MiB")
                    if time.monotonic() > deadline:  # httpx times each read, and a busy endpoint may send filler
                        raise httpx.ReadTimeout("past the deadline")
        except httpx.TimeoutException:
            raise LlmError(f"the LLM endpoint did not answer within {self._timeout:g} seconds") from None
        except httpx.ConnectError as error:
            raise LlmError(f"cannot connect to the LLM endpoint at {self._url.netloc.decode()}: {error}") from None
        except httpx.HTTPError as error:
            raise LlmError(f"the call to the LLM endpoint broke off ({type(error).__name__})") from None
        return body


def _completions_url(base_url: str) -> "httpx.URL":
    import httpx

    problem = "the LLM's base URL must look like https://host/v1"
    try:
        url = httpx.URL(base_url.strip())
    except httpx.InvalidURL:
        raise InvalidInputError(problem) from None
    if url.scheme not in ("http", "https") or not url.host:
        raise InvalidInputError(problem)
    return url.copy_with(path=url.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions")
