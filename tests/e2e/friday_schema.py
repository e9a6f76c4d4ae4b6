"""What Friday's daemon accepts. As there, an optional field may be left out and is never `null`."""

from jsonschema import Draft202012Validator

TEXT = {"type": "string"}
FLAG = {"type": "boolean"}
ANY_OBJECT = {"type": "object"}
COUNT = {"type": "integer", "exclusiveMinimum": 0}
TEMPERATURE = {"type": "number", "minimum": 0, "maximum": 2}


def list_of(item, **rules):
    return {"type": "array", "items": item, **rules}


def map_of(value):
    return {"type": "object", "additionalProperties": value}


def fields(*required, **properties):
    """An object whose unknown keys the daemon drops."""
    return {"type": "object", "properties": properties, "required": list(required)}


def only(*required, **properties):
    """An object whose unknown keys the daemon rejects."""
    return {**fields(*required, **properties), "additionalProperties": False}


def either(*choices):
    return {"anyOf": list(choices)}


TEXTS = list_of(TEXT)
DURATION = {"type": "string", "pattern": r"^\d+[smh]$"}
LINK = only("from", "key", key=TEXT, id=TEXT, provider=TEXT, **{"from": {"const": "link"}})
ENV = map_of(either(TEXT, {**LINK, **either({"required": ["id"]}, {"required": ["provider"]})}))
SERVER = only(
    "transport",
    transport=either(
        only("type", "command", type={"const": "stdio"}, command=TEXT, args=TEXTS),
        only("type", "url", type={"const": "http"}, url=TEXT),
    ),
    env=ENV,
    auth=only("type", type={"const": "bearer"}, token_env=TEXT),
    tools=either(only(allow=TEXTS), only(deny=TEXTS)),
    startup=only(
        "type",
        "command",
        type={"const": "command"},
        command=TEXT,
        args=TEXTS,
        env=ENV,
        ready_url=TEXT,
        ready_timeout_ms=COUNT,
        ready_interval_ms=COUNT,
    ),
    client_config=only(timeout=only(progressTimeout=DURATION, maxTotalTimeout=DURATION)),
    description=TEXT,
    skipResolverCheck=FLAG,
)
METADATA = fields(
    "id",
    "version",
    "description",
    **dict.fromkeys(["id", "version", "description", "displayName", "summary", "constraints"], TEXT),
    **dict.fromkeys(["inputSchema", "outputSchema", "environment"], ANY_OBJECT),
    expertise=fields("examples", examples=TEXTS),
    useWorkspaceSkills=FLAG,
    llm=fields(
        provider={"enum": ["anthropic", "openai", "google", "claude-code"]},
        model=TEXT,
        temperature=TEMPERATURE,
        max_tokens=COUNT,
    ),
    mcp=map_of(SERVER),
)

PART = either(
    fields("type", "text", type={"const": "text"}, text=TEXT),
    fields("type", "image", type={"const": "image"}, image=TEXT, mediaType=TEXT),
)
MESSAGE = either(
    fields("role", "content", role={"const": "system"}, content=TEXT),
    fields("role", "content", role={"enum": ["user", "assistant"]}, content=either(TEXT, list_of(PART))),
)
LLM_REQUEST = fields(
    "messages",
    messages=list_of(MESSAGE, minItems=1),
    model=TEXT,
    max_tokens=COUNT,
    temperature=TEMPERATURE,
    output_schema=ANY_OBJECT,
    provider_options=ANY_OBJECT,
)
HTTP_REQUEST = fields(
    "url",
    url=TEXT,
    method={"enum": ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD"]},
    headers=map_of(TEXT),
    body=TEXT,
    timeout_ms=COUNT,
)
TOOL_CALL = fields("name", "args", name=TEXT, args=ANY_OBJECT)
ENVELOPE = only("tag", "val", tag={"enum": ["ok", "err"]}, val=TEXT)


def faults(schema, value):
    """Why the daemon would refuse `value`; empty if it would not."""
    return "; ".join(
        f"{it.json_path}: {it.message}" for it in Draft202012Validator(schema).iter_errors(value)
    )
