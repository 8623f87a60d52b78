"""Signing in and out."""

from typing import Annotated

from fastapi import APIRouter, Form, Response
from fastapi.responses import RedirectResponse

from memroute.errors import InvalidInputError
from memroute.server.console import request
from memroute.server.console.request import COOKIE, Anonymous, AnonymousForm, SignedInForm

router = APIRouter()


@router.get("/sign-in")
def show_sign_in(visit: Anonymous, next: str = "") -> Response:
    # The form's token needs a cookie to be tied to. Signing in replaces it.
    visit.secret = visit.secret or request.new_secret()
    return visit.keep_secret(visit.page("sign_in", next=next))


@router.post("/sign-in")
def sign_in(visit: AnonymousForm, token: Annotated[str, Form()] = "", next: Annotated[str, Form()] = "") -> Response:
    try:
        visit.secret = request.sign_in(visit.services, token)
    except InvalidInputError as error:
        return visit.page("sign_in", 401, next=next, problem=str(error), address=visit.url("/sign-in", next=next))
    is_ours = next.startswith(f"{visit.root}/") and not next.startswith(("//", "/\\"))
    return visit.keep_secret(RedirectResponse(next if is_ours else visit.url("/"), 303))


@router.post("/sign-out")
def sign_out(visit: SignedInForm) -> Response:
    request.sign_out(visit.services, visit.secret)
    response = visit.redirect("/sign-in")
    response.delete_cookie(COOKIE, visit.root or "/")
    return response
