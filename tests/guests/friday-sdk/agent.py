"""Uses every part of Friday's contract, through only what Friday's own SDK has, so that it runs on both."""

from friday_agent_sdk import AgentExtras, ArtifactRef, OutlineRef, ToolCallError, agent, err, ok, run


@agent(
    id="tour",
    version="1.2.3",
    description="Tours the contract",
    display_name="Tour",
    summary="A tour",
    constraints="Only in tests",
    examples=["Show me around"],
    use_workspace_skills=True,
    llm={"provider": "anthropic", "model": "scripted", "temperature": 0.5, "max_tokens": 77},
    environment={
        "required": [{"name": "REGION", "description": "Where", "validation": "^[a-z]+$"}],
        "optional": [{"name": "TONE", "default": "dry", "linkRef": {"provider": "style", "key": "tone"}}],
    },
    mcp={
        "issues": {
            "transport": {"type": "stdio", "command": "issue-server", "args": ["--root", "${HOME}"]},
            "env": {"MODE": "read", "ISSUES_TOKEN": {"from": "link", "provider": "issues", "key": "token"}},
            "tools": {"deny": ["delete_issue"]},
        }
    },
)
def tour(prompt, ctx):
    if prompt == "fail":
        return err("as asked")
    ctx.stream.intent("Touring")
    messages = [{"role": "user", "content": prompt}]
    data = {
        "region": ctx.env["REGION"],
        "config": ctx.config,
        "task": ctx.input.get("task"),
        "workspace": ctx.session.workspace_id,
        "skills": [skill.name for skill in ctx.skills],
        "text": ctx.llm.generate(messages).text,
        "object": ctx.llm.generate_object(messages, {"type": "object"}).object,
        "page": ctx.http.fetch("https://example.test/page").body,
        "tools": [tool.name for tool in ctx.tools.list()],
        "sum": ctx.tools.call("add", {"a": 1, "b": 2}),
    }
    try:
        ctx.tools.call("absent", {})
    except ToolCallError as error:
        data["absent"] = str(error)
    ctx.stream.progress("Done", tool_name="guide")
    artifacts, outline = [ArtifactRef("a1", "file", "A map")], [OutlineRef("tour", "The route")]
    return ok(data, AgentExtras("It was asked", artifacts, outline))


if __name__ == "__main__":
    run()
