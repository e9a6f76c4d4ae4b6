"""The arguments of `@agent`, as the host takes them."""

from collections.abc import Iterator
from typing import Any

from wit_world.exports import guest

from islet import json_schema
from islet_runtime.values import (
    items,
    json_object,
    mapping,
    optional_number,
    optional_text,
    optional_u32,
    text,
)


def _llm(given: object) -> Any:
    llm = mapping(given, "llm")
    return guest.LlmDefaults(
        provider=optional_text(llm.get("provider"), "llm's provider"),
        model=optional_text(llm.get("model"), "llm's model"),
        temperature=optional_number(llm.get("temperature"), "llm's temperature"),
        max_tokens=optional_u32(llm.get("max_tokens"), "llm's max_tokens"),
    )


def _variable(given: object, *, required: bool) -> Any:
    entry = {"name": given} if isinstance(given, str) else mapping(given, "an entry of environment")
    name, default = text(entry.get("name"), "a variable's name"), entry.get("default")
    link = entry.get("linkRef") and mapping(entry["linkRef"], f"the linkRef of {name}")
    return guest.EnvVar(
        name=name,
        description=optional_text(entry.get("description"), f"the description of {name}"),
        required=required,
        default_value=optional_text(
            str(default) if type(default) is int else default, f"the default of {name}"
        ),
        validation=optional_text(entry.get("validation"), f"the validation of {name}"),
        link_ref=guest.LinkRef(*(text(link.get(key), f"linkRef's {key}") for key in ("provider", "key")))
        if link
        else None,
    )


def _environment(given: object) -> Iterator[Any]:
    environment = mapping(given, "environment")
    for group in ("required", "optional"):
        for entry in items(environment.get(group), f"environment's {group}"):
            yield _variable(entry, required=group == "required")


def describe_agent(declared: dict[str, Any], input_type: Any) -> Any:
    schemas = {"input_schema": input_type, "output_schema": None}
    schemas |= {name: declared[name] for name in schemas if declared[name] is not None}
    return guest.AgentMetadata(
        **{name: text(declared[name], name) for name in ("id", "version", "description")},
        **{name: optional_text(declared[name], name) for name in ("display_name", "summary", "constraints")},
        **{
            name: [text(each, f"each of {name}") for each in items(declared[name], name)]
            for name in ("examples", "http_hosts", "tools")
        },
        **{
            name: None if each is None else json_object(json_schema(each), name)
            for name, each in schemas.items()
        },
        use_workspace_skills=bool(declared["use_workspace_skills"]),
        llm=None if declared["llm"] is None else _llm(declared["llm"]),
        environment=list(_environment(declared["environment"] or {})),
        mcp=[
            guest.McpServer(text(server, "an MCP server's id"), json_object(config, f"MCP server {server}"))
            for server, config in mapping(declared["mcp"] or {}, "mcp").items()
        ],
    )
