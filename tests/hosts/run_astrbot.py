"""Runs AstrBot in the current folder, without its dashboard and with no call to the internet.

Its arguments are the port for a OneBot connection and the LLM's URL.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

port, llm = int(sys.argv[1]), sys.argv[2]
os.environ |= {"ASTRBOT_ROOT": str(Path.cwd()), "ASTRBOT_DISABLE_METRICS": "1"}
source = {"id": "llm", "type": "openai_chat_completion", "provider": "openai", "provider_type": "chat_completion"}
settings = {
    "config_version": 2,
    "disable_metrics": True,
    "t2i_endpoint": llm,  # with the default one, it fetches a list of others
    "platform": [
        {"id": "qq", "type": "aiocqhttp", "enable": True, "ws_reverse_host": "127.0.0.1", "ws_reverse_port": port}
    ],
    "provider_sources": [source | {"enable": True, "key": ["none"], "api_base": llm}],
    "provider": [{"id": "llm/m", "provider_source_id": "llm", "enable": True, "model": "m"}],
}
plugin = {"url": os.environ["MEMROUTE_URL"], "token": os.environ["MEMROUTE_TOKEN"]}
Path("data/config").mkdir()
Path("data/cmd_config.json").write_text(json.dumps(settings))
Path("data/config/astrbot_plugin_memroute_config.json").write_text(json.dumps(plugin))
sys.path.insert(0, str(Path.cwd()))


async def main():
    from astrbot.core import LogBroker, db_helper
    from astrbot.core.core_lifecycle import AstrBotCoreLifecycle
    from astrbot.core.utils import llm_metadata

    llm_metadata.LLM_METADATA_URLS = ()  # no setting turns this download off
    core = AstrBotCoreLifecycle(LogBroker(), db_helper)
    await core.initialize()
    await core.start()


asyncio.run(main())
