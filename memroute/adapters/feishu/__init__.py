"""Feishu and Lark, on their official SDK."""

from memroute.adapters.feishu.adapter import FeishuAdapter

__all__ = ["FeishuAdapter"]
