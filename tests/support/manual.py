"""Reads the README and the docs."""

import ast
import asyncio
import re
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
_PATTERNS = ("*.md", "docs/*.md", "benchmarks/README.md", "training/README.md")
_FILES = [path for pattern in _PATTERNS for path in sorted(ROOT.glob(pattern))]
PAGES = {path.relative_to(ROOT).as_posix().removeprefix("docs/"): path for path in _FILES}


def tokens(path):
    for block in MarkdownIt().enable("table").parse(path.read_text(encoding="utf-8")):
        yield block
        yield from block.children or ()


def examples(page, language="python"):
    return [token.content for token in tokens(PAGES[page]) if token.type == "fence" and token.info == language]


def example(page, holding):
    """The page's one Python example that has these words."""
    [found] = [each for each in examples(page) if holding in each]
    return found


def links(path):
    return [
        token.attrs.get("href") or token.attrs["src"] for token in tokens(path) if token.type in ("link_open", "image")
    ]


def anchors(path):
    """As GitHub makes them."""
    blocks = list(tokens(path))
    headings = [blocks[place + 1].content for place, token in enumerate(blocks) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def command_lines(path):
    """Whatever follows `memroute ` in code, up to a comment or the shell's next command."""
    code = [t.content for t in tokens(path) if t.type in ("code_inline", "code_block", "fence") and t.info != "python"]
    return re.findall(r"(?<![\w./-])memroute ([a-z](?:(?! # )[^\n)&|>])*)", "\n".join(code))


async def run_example(source, **names):
    """A whole program runs in a thread, with a loop of its own. A fragment may await, and is given `names`."""
    code = compile(source, "the manual", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if fragment := await asyncio.to_thread(eval, code, names):
        await fragment
    return names
