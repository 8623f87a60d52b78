"""Drives the console over HTTP, as a browser without scripts would."""

import re
from contextlib import asynccontextmanager

import httpx

from memroute.server.app import create_app


class Console:
    def __init__(self, client):
        self.client = client

    async def get(self, path, **query):
        return await self.client.get(f"/console{path}", params=query or None)

    async def csrf(self):
        return re.search(r'name="csrf" value="(\w+)"', (await self.get("/sign-in")).text)[1]

    async def post(self, path, headers=None, **form):
        return await self.client.post(f"/console{path}", data={"csrf": await self.csrf(), **form}, headers=headers)


@asynccontextmanager
async def visiting(memory, role=None, name=None):
    """Signed in with a new token of this role, which is called after the role unless it is given a name."""
    transport = httpx.ASGITransport(create_app(memory))
    async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
        console = Console(client)
        if role:
            token = await memory.create_token(name or role, role)
            assert (await console.post("/sign-in", token=token.token)).status_code == 303
        yield console
