"""WeChat Official Accounts, in encrypted mode."""

from memroute.adapters.wechat.adapter import WeChatAdapter

__all__ = ["WeChatAdapter"]
