"""Progress that the caller sees live."""

from collections.abc import Callable

from islet import _json


class StreamEmitter:
    """Sends events in order, before the result. `stream_emit` takes an event's type and its data as text."""

    def __init__(self, stream_emit: Callable[[str, str], None] | None = None) -> None:
        self._stream_emit = stream_emit

    def progress(self, content: str, *, tool_name: str | None = None) -> None:
        """Says what the agent is doing now."""
        self.emit("data-tool-progress", {"toolName": tool_name or "agent", "content": content})

    def intent(self, content: str) -> None:
        """Says what the agent is about to do."""
        self.emit("data-intent", {"content": content})

    def emit(self, event_type: str, data: object) -> None:
        """Sends any event. A string that holds a JSON object or array is sent as that value."""
        if self._stream_emit is not None:
            self._stream_emit(event_type, data if isinstance(data, str) else _json.dumps(data))
