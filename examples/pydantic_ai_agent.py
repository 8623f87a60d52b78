"""A Pydantic AI agent that gets its memory from the proxy. Run it with MEMROUTE_TOKEN set, beside `memroute serve`."""

import os
import sys

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

url = os.getenv("MEMROUTE_URL", "http://127.0.0.1:8700")
proxy = OpenAIProvider(base_url=f"{url}/v1", api_key=os.environ["MEMROUTE_TOKEN"])
agent = Agent(OpenAIResponsesModel("gpt-4o-mini", provider=proxy), instructions="Be brief.")


@agent.tool_plain
def calendar(day: int) -> str:
    """What is planned for a day of this month. A tool's result is not recorded as anybody's words."""
    return f"Day {day} is free."


def main(questions: list[str]) -> None:
    place, history = {"X-Memroute-Channel": "web:dm", "X-Memroute-Speaker": "web:ann"}, []
    for question in questions:
        result = agent.run_sync(question, message_history=history, model_settings={"extra_headers": place})
        history = result.all_messages()
        print(result.output)


if __name__ == "__main__":
    main(sys.argv[1:])
