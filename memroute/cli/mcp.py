"""The command that serves MCP over standard input and output."""

from typing import Annotated

import typer

from memroute.cli.common import DEFAULT_DATA, Data, actor, check_folder

app = typer.Typer()


@app.command(rich_help_panel="Run")
def mcp(
    channel: Annotated[
        str, typer.Option(envvar="MEMROUTE_MCP_CHANNEL", help="Where the model's answers are read: an id or a name.")
    ],
    speaker: Annotated[
        str, typer.Option(envvar="MEMROUTE_MCP_SPEAKER", help="Whom the model answers: an identity or a name.")
    ],
    read_only: Annotated[bool, typer.Option("--read-only", help="Leave out remember, improve and forget.")] = False,
    data: Data = DEFAULT_DATA,
    as_json: Annotated[bool, typer.Option("--json", help="Log JSON lines.")] = False,
) -> None:
    """Give a model this memory as MCP tools, over standard input and output."""
    import asyncio

    from memroute.cli.logs import log_to_stderr
    from memroute.memory.facade import Memory
    from memroute.operations import chat
    from memroute.operations.oversight import access
    from memroute.server.guard import Caller
    from memroute.server.mcp_routes import load_server

    check_folder(data)  # a host starts this in a folder of its own choosing, where a new memory would go unnoticed
    log_to_stderr(as_json=as_json)
    server = load_server(may_write=not read_only)

    async def serve() -> None:
        from memroute.server.mcp_tools import bound_to

        async with Memory(data) as memory:
            here, person = access.channel_address(memory.parts, channel), access.find_person(memory.parts, speaker)
            chat.parse_request(channel=here, speaker=person, text="")
            with bound_to(Caller(memory, actor(), "bot"), here, person):
                await server.run_stdio_async()

    asyncio.run(serve())
