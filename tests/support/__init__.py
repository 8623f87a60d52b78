"""What the tests share: stand-ins for the platforms, histories, and files that earlier releases made."""

from pathlib import Path

FILES = Path(__file__).parent
