"""Write an AI agent as one function. Islet runs it with only the access that its operator granted."""

from islet._agent import agent, run
from islet._context import AgentContext, SessionData, SkillDefinition, Zone
from islet._errors import CapabilityError, ErrorKind, HttpError, LlmError, ToolCallError
from islet._http import Http, HttpResponse
from islet._input import AgentInput, InputArtifactRef
from islet._llm import Llm, TextStream
from islet._messages import LlmResponse, Message, ToolCall, image
from islet._parse import parse_input, parse_operation
from islet._result import AgentExtras, AgentResult, ArtifactRef, ErrResult, OkResult, OutlineRef, err, ok
from islet._schema import json_schema
from islet._stream import StreamEmitter
from islet._tool_loop import ToolRun
from islet._tools import ToolDefinition, ToolReply, Tools

__version__ = "0.1.0"

__all__ = [
    "AgentContext",
    "AgentExtras",
    "AgentInput",
    "AgentResult",
    "ArtifactRef",
    "CapabilityError",
    "ErrResult",
    "ErrorKind",
    "Http",
    "HttpError",
    "HttpResponse",
    "InputArtifactRef",
    "Llm",
    "LlmError",
    "LlmResponse",
    "Message",
    "OkResult",
    "OutlineRef",
    "SessionData",
    "SkillDefinition",
    "StreamEmitter",
    "TextStream",
    "ToolCall",
    "ToolCallError",
    "ToolDefinition",
    "ToolReply",
    "ToolRun",
    "Tools",
    "Zone",
    "__version__",
    "agent",
    "err",
    "image",
    "json_schema",
    "ok",
    "parse_input",
    "parse_operation",
    "run",
]
