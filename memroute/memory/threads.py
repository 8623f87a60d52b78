"""The threads in which async code runs the synchronous core."""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

# The loop's own pool is so small that a few slow calls, such as ingests waiting to write, would stall every other.
_THREADS = ThreadPoolExecutor(max_workers=64, thread_name_prefix="memroute-call")


async def in_thread(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    call = partial(function, *args, **kwargs)
    return await asyncio.get_running_loop().run_in_executor(_THREADS, contextvars.copy_context().run, call)
