"""A LangGraph agent with memory. Run it with MEMROUTE_TOKEN and OPENAI_API_KEY set, beside `memroute serve`."""

import asyncio
import os
import sys
from dataclasses import dataclass

from langchain_core.messages import HumanMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.runtime import Runtime

from memroute.client import Client


@dataclass
class Chat:
    memory: Client
    channel: str
    speaker: str


async def answer(state: MessagesState, runtime: Runtime[Chat]) -> MessagesState:
    chat, (*earlier, question) = runtime.context, state["messages"]
    context = await chat.memory.context(channel=chat.channel, speaker=chat.speaker, text=question.text)
    # The context goes to the model and not into the state, so no checkpoint keeps it.
    reply = await ChatOpenAI(model="gpt-4o-mini").ainvoke([*earlier, *context.to_messages(question.text)])
    asked = {"type": "message", "channel": chat.channel, "id": question.id, "author": chat.speaker}
    answered = asked | {"id": f"reply-{question.id}", "author": "web:bot", "role": "assistant", "text": reply.text}
    await chat.memory.ingest([asked | {"text": question.text}, answered | {"decision": context.decision}])
    return {"messages": [reply]}


async def main(questions: list[str]) -> None:
    graph = StateGraph(MessagesState, Chat).add_node(answer).add_edge(START, "answer").compile(InMemorySaver())
    async with Client(os.getenv("MEMROUTE_URL", "http://127.0.0.1:8700"), os.environ["MEMROUTE_TOKEN"]) as memory:
        chat = Chat(memory, "web:dm", "web:ann")
        for question in questions:
            thread = {"configurable": {"thread_id": chat.channel}}
            state = await graph.ainvoke({"messages": [HumanMessage(question)]}, thread, context=chat)
            print(state["messages"][-1].text)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
