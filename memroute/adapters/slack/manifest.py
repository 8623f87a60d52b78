"""The Slack app's manifest. It stands apart from the adapter so that printing it needs no SDK."""

from typing import Any

PATH = "/hooks/slack"
JOIN_SCOPE = "channels:join"
REACTION_SCOPE = "reactions:read"  # it came with the events for deleted channels, so it also marks a current manifest
SCOPES = (
    *(f"{kind}:{access}" for kind in ("channels", "groups", "im", "mpim") for access in ("history", "read")),
    "app_mentions:read",
    "chat:write",
    "users:read",
    REACTION_SCOPE,
)
# After these, a channel's readers may be fewer or less certain than before.
NARROWING_EVENTS = ("channel_shared", "channel_left", "group_left")
DELETION_EVENTS = ("channel_deleted", "group_deleted")
CHANNEL_EVENTS = ("channel_created", "channel_unshared", "channel_rename", "group_rename")
EVENTS = (
    *(f"message.{kind}" for kind in ("channels", "groups", "im", "mpim")),
    *NARROWING_EVENTS,
    *DELETION_EVENTS,
    *CHANNEL_EVENTS,
    "app_mention",
    "app_uninstalled",
    "channel_id_changed",
    "member_joined_channel",
    "member_left_channel",
    "reaction_added",
    "reaction_removed",
    "tokens_revoked",
    "team_join",
    "user_change",
)


def manifest(name: str = "memroute", public_url: str | None = None, *, join: bool = False) -> dict[str, Any]:
    """For Socket Mode, or with the server's `public_url` for HTTP events."""
    delivery = {"request_url": public_url.rstrip("/").removesuffix(PATH) + PATH} if public_url else {}
    return {
        "display_information": {"name": name, "description": "Remembers what your team has said."},
        "features": {
            "bot_user": {"display_name": name, "always_online": True},
            "app_home": {"messages_tab_enabled": True, "messages_tab_read_only_enabled": False},
        },
        "oauth_config": {"scopes": {"bot": sorted([*SCOPES, *[JOIN_SCOPE] * join])}},
        "settings": {
            "event_subscriptions": {**delivery, "bot_events": sorted(EVENTS)},
            "socket_mode_enabled": not public_url,
            "token_rotation_enabled": False,
        },
    }
