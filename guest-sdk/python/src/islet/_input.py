"""The structured input of a run."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from islet import _json
from islet._tools import ToolReply, Tools, checked


@dataclass(frozen=True)
class InputArtifactRef:
    """An artifact that the input refers to."""

    id: str
    type: str = "Artifact"
    summary: str = ""


def _mentions(value: object) -> Iterator[object]:
    """Whatever stands under `artifactRef` or in `artifactRefs`, depth first."""
    if isinstance(value, list):
        for item in value:
            yield from _mentions(item)
    elif isinstance(value, dict):
        rest = dict(value)
        yield rest.pop("artifactRef", None)
        if isinstance(several := rest.pop("artifactRefs", None), list):
            yield from several
        rest.pop("artifactContent", None)
        yield from _mentions(list(rest.values()))


class AgentInput:
    """What the caller sent besides the prompt. `raw` is all of it, and `config` its payload and documents."""

    def __init__(self, raw: dict[str, Any] | None = None, tools: Tools | None = None) -> None:
        self.raw: dict[str, Any] = raw if isinstance(raw, dict) else {}
        self._tools = Tools() if tools is None else tools

    @property
    def config(self) -> dict[str, Any]:
        """`raw["config"]`, or an empty dict if that is not an object."""
        return self.raw["config"] if isinstance(self.raw.get("config"), dict) else {}

    def get(self, name: str | None = None, default: Any = None) -> Any:
        """Looks in `config`, then in `raw`. With no name it gives `raw`."""
        return self.raw if name is None else self.config.get(name, self.raw.get(name, default))

    def require(self, name: str | None = None) -> Any:
        """`get`, but a ValueError if the name is absent or, with no name, if there is no input."""
        if not (self.raw if name is None else name in self.config or name in self.raw):
            raise ValueError(f"Required action input not found: {'input' if name is None else name}")
        return self.get(name)

    def artifact_refs(self, name: str | None = None) -> list[InputArtifactRef]:
        """The artifacts mentioned anywhere in `get(name)`, each once."""
        refs: dict[str, InputArtifactRef] = {}
        for mention in _mentions(self.get(name)):
            if isinstance(mention, dict):
                found = next(filter(None, map(mention.get, ("id", "artifactId", "artifact_id"))), None)
                details = {
                    key: mention[key] for key in ("type", "summary") if isinstance(mention.get(key), str)
                }
                if isinstance(found, str):
                    refs.setdefault(found, InputArtifactRef(found, **details))
        return list(refs.values())

    def artifact_json(self, name: str | None = None) -> Any:
        """The decoded contents of those artifacts: the value of one, or a list for several."""
        contents = [self._contents(ref) for ref in self.artifact_refs(name)]
        if not contents:
            raise ValueError(f"No artifact refs found in action input: {name or 'input'}")
        return contents if len(contents) > 1 else contents[0]

    def _contents(self, ref: InputArtifactRef) -> Any:
        reply = checked(
            "get_artifact", ToolReply.of(self._tools.call("get_artifact", {"artifactId": ref.id}))
        )
        artifact = _json.loads_or_text(reply.text) if reply.text else reply.raw
        text = artifact.get("contents") if isinstance(artifact, dict) else None
        if not isinstance(text, str):
            return artifact
        try:
            return _json.loads(text.removeprefix("\ufeff"))
        except ValueError:
            return text
