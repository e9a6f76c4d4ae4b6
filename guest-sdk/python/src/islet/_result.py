"""What a handler returns."""

from dataclasses import dataclass
from typing import Any, TypeAlias


@dataclass
class ArtifactRef:
    """A stored artifact that the result refers to."""

    id: str
    type: str
    summary: str


@dataclass
class OutlineRef:
    """An entry for the outline of a conversation."""

    service: str
    title: str
    content: str | None = None
    artifact_id: str | None = None
    artifact_label: str | None = None
    type: str | None = None


@dataclass
class AgentExtras:
    """What goes with the data of a successful run."""

    reasoning: str | None = None
    artifact_refs: list[ArtifactRef] | None = None
    outline_refs: list[OutlineRef] | None = None


@dataclass
class OkResult:
    """A success, as `ok` builds it."""

    data: Any
    extras: AgentExtras | None = None


@dataclass
class ErrResult:
    """A failure, as `err` builds it."""

    error: str


AgentResult: TypeAlias = OkResult | ErrResult


def ok(data: object, extras: AgentExtras | None = None) -> OkResult:
    """Succeeds with JSON data, which may hold dataclasses, enums, dates, UUIDs, decimals and sets."""
    return OkResult(data, extras)


def err(message: str) -> ErrResult:
    """Fails with a message for people."""
    return ErrResult(message)
