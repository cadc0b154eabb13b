"""Stands for each vendor library that TVM may be built without, such as `contrib.cudnn`."""

from __future__ import annotations

from typing import Any

from ..topi.names import Refusal

__all__ = ["can_use_rocthrust", "can_use_thrust", "exists", "is_available"]


def exists(*arguments: Any) -> bool:
    """False, which is how programs learn to take their other path."""
    return False


can_use_rocthrust = can_use_thrust = is_available = exists


def __getattr__(name: str) -> Refusal:
    if name.startswith("_"):
        raise AttributeError(name)
    return Refusal(f"contrib's {name}", "library")
