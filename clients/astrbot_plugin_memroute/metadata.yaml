name: astrbot_plugin_memroute
display_name: memroute
desc: Memory across chats that knows who may read what. 跨会话的记忆，只给有权看到的人。
version: 0.3.0
author: memroute
