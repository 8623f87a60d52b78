"""How an operation is declared. Its validation, its HTTP route, its roles and its client method follow from that."""

import inspect
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any, Literal, NamedTuple, TypeVar, cast

from pydantic import BaseModel, ConfigDict, create_model

from memroute.errors import (
    ForbiddenError,
    InvalidInputError,
    MemrouteError,
    NotFoundError,
    StaleError,
    StorageError,
    UnreachableError,
)
from memroute.models import Compacted, Receipt, TokenRole, checked

Method = TypeVar("Method", bound=Callable[..., Coroutine[Any, Any, Any]])
Verb = Literal["GET", "POST", "DELETE"]

# Which member lists the adapters confirm before a result is returned:
#   "cited"       those of the channels that the result cites;
#   "scope"       those of every channel that the call could read, for a result that cites none;
#   "facts"       as "cited", but first those behind the arguments `fact` and `other`, since a change cannot run twice;
#   "per notice"  those behind each notice, for the channel that it goes to.
Confirms = Literal["cited", "scope", "facts", "per notice"]

# These never travel over HTTP: the token names the actor, and a callback cannot be sent.
LOCAL_ARGUMENTS = frozenset({"actor", "progress"})

# The client raises the error of a status. The server answers an error with the first status that has it.
ERRORS: dict[int, type[MemrouteError]] = {
    422: InvalidInputError,
    400: InvalidInputError,
    413: InvalidInputError,
    404: NotFoundError,
    409: StaleError,
    403: ForbiddenError,
    401: ForbiddenError,
    503: StorageError,
}
WRONG_NODE = 421  # the node lacks the api role


def status_of(error: MemrouteError) -> int:
    return next((status for status, kind in ERRORS.items() if isinstance(error, kind)), 503)


def error_of(status: int) -> type[MemrouteError]:
    """Raises a KeyError for a status that memroute never sends."""
    return UnreachableError if status == WRONG_NODE else ERRORS[status]


class Permission(NamedTuple):
    """Which tokens may call an operation."""

    roles: tuple[TokenRole, ...]
    # The call acts for one channel and speaker, which a bot must name. Only such a call admits a limited token.
    per_channel: bool = False


ANY_ROLE = Permission(("operator", "auditor", "bot"))
OPERATOR = Permission(("operator",))
OPERATOR_OR_AUDITOR = Permission(("operator", "auditor"))
OPERATOR_OR_BOT = Permission(("operator", "bot"))
READ_IN_CHANNEL = Permission(("operator", "auditor", "bot"), per_channel=True)
WRITE_IN_CHANNEL = Permission(("operator", "bot"), per_channel=True)


class Unfinished(NamedTuple):
    """The HTTP status of a call that did only part of its work, for a script that reads nothing else."""

    status: int
    error: str | None = None  # with one, the result is sent under `partial`


def blocks_left(result: Compacted) -> Unfinished | None:
    if not result.left:
        return None
    cause = next(iter(result.failures.values()), "the server is stopping")
    return Unfinished(503, f"{result.blocks} blocks were compacted and {result.left} wait for a later run: {cause}")


def copies_held(receipt: Receipt) -> Unfinished | None:
    """200 would say that the data is gone from every file."""
    return Unfinished(202) if receipt.held else None


@dataclass(frozen=True)
class Operation:
    """One public operation. `operation` explains the fields."""

    name: str
    doc: str
    signature: inspect.Signature
    verb: Verb
    path: str
    permission: Permission
    implementation: str
    under: str | None
    is_query: bool
    confirms: Confirms
    logs_reading: bool
    batch: str | None
    unfinished: Callable[[Any], Unfinished | None] | None

    @property
    def takes_actor(self) -> bool:
        return "actor" in self.signature.parameters

    @cached_property
    def request(self) -> type[BaseModel]:
        """The arguments that travel, as a model."""
        fields: dict[str, Any] = {
            name: (parameter.annotation, ... if parameter.default is parameter.empty else parameter.default)
            for name, parameter in self.signature.parameters.items()
            if name != "self" and name not in LOCAL_ARGUMENTS
        }
        # Browsers and gateways add to a query. But a misspelt `channel` must not widen what is shown.
        is_lenient = self.verb == "GET" and not self.permission.per_channel
        config = ConfigDict(extra="ignore" if is_lenient else "forbid", hide_input_in_errors=True)
        return create_model(f"{self.name.title().replace('_', '')}Request", __config__=config, **fields)

    def validate(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Every argument that travels, with its default filled in."""
        names = self.request.model_fields
        return dict(checked(self.request, **{name: value for name, value in given.items() if name in names}))


OPERATIONS: dict[str, Operation] = {}


def operation(
    verb: Verb,
    path: str,
    permission: Permission,
    implementation: str,
    *,
    under: str | None = None,
    is_query: bool = False,
    confirms: Confirms = "cited",
    logs_reading: bool = False,
    batch: str | None = None,
    unfinished: Callable[[Any], Unfinished | None] | None = None,
) -> Callable[[Method], Method]:
    """Registers a method of `Operations`, and gives it a body that validates the arguments and calls `_call`.

    `path` follows `/v1/`. Arguments that it does not name go in a POST's JSON, or else in the query. `under` is the
    field of the reply that holds the result. `implementation` is a function below `memroute.api`, which takes the
    services and then the same arguments.

    `is_query` marks a read under the audience rule, which can run again if a member list turns out to be wrong.
    `confirms` says which lists are checked.

    `logs_reading` marks a result that quotes people. The method then takes an `actor`, and the function does not. The
    reading goes in the audit log, unless it is a bot's for a chat.

    `batch` names an argument that may be large. A call with a large one runs as bulk work.

    `unfinished` looks at a result, and gives the HTTP status if part of the work is not done.
    """
    options = under, is_query, confirms, logs_reading, batch, unfinished

    def declare(declared: Method) -> Method:
        name, signature, doc = declared.__name__, inspect.signature(declared), inspect.getdoc(declared)
        if not (permission.roles and doc):
            raise TypeError(f"the operation {name} needs a role and a docstring")
        OPERATIONS[name] = entry = Operation(name, doc, signature, verb, path, permission, implementation, *options)

        @wraps(declared)
        async def method(self: Any, /, *args: object, **kwargs: object) -> object:
            given = signature.bind(self, *args, **kwargs).arguments
            local = {name: given.get(name) for name in LOCAL_ARGUMENTS if name in signature.parameters}
            return await self._call(entry, entry.validate(given), **local)

        return cast("Method", method)

    return declare
