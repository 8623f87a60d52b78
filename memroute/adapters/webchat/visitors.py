"""A visitor's identity: a JSON Web Token that the site signs, so that any language can make one."""

import secrets
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import jwt
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from memroute.errors import InvalidInputError
from memroute.events import whole_number_as_text
from memroute.platforms.text import clean_name

_AUDIENCE = "memroute"
_GUEST = "guest-"
_GUEST_LIFETIME = timedelta(days=365)


class Visitor(BaseModel):
    model_config = ConfigDict(frozen=True)

    sub: Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f]{1,200}$"), BeforeValidator(whole_number_as_text)]
    name: Annotated[str | None, BeforeValidator(lambda name: clean_name(name) if isinstance(name, str) else None)] = (
        None
    )
    exp: float
    guest: Annotated[bool, BeforeValidator(bool)] = False

    @property
    def identity(self) -> str:
        """Also the address of their chat."""
        return f"web:{self.sub}"


def visitor_token(secret: str, visitor: str, name: str | None = None, lifetime: timedelta = timedelta(hours=12)) -> str:
    """Sign this on your server for a user who is logged in. They become `web:<visitor>`."""
    return _signed(secret, lifetime, sub=visitor, name=name)


def guest_token(secret: str) -> str:
    return _signed(secret, _GUEST_LIFETIME, sub=_GUEST + secrets.token_hex(12), name="Guest", guest=True)


def read_token(secret: str, token: str) -> Visitor:
    try:
        # Many sites make `sub` a number, and a clock that runs ahead puts `iat` in the future.
        unchecked: Any = dict.fromkeys(("verify_sub", "verify_jti", "verify_iat"), False)
        claims = jwt.decode(token, secret, ["HS256"], unchecked, audience=_AUDIENCE)
        return Visitor.model_validate(claims)
    except jwt.ExpiredSignatureError:
        raise InvalidInputError("the visitor's token has expired") from None
    except (jwt.InvalidTokenError, ValidationError):
        raise InvalidInputError(
            "the visitor's token needs sub, exp and aud=memroute, signed HS256 with the secret"
        ) from None


def _signed(secret: str, lifetime: timedelta, **claims: object) -> str:
    return jwt.encode({"aud": _AUDIENCE, "exp": datetime.now(UTC) + lifetime, **claims}, secret, "HS256")
