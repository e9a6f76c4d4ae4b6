"""Sorts a GitHub repository's newest issues by urgency. Written for Friday's SDK, and run by Islet unchanged.

islet run examples/issue-triage-python '{"operation": "triage", "repo": "OWNER/NAME"}'
"""

import json
import re
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from friday_agent_sdk import (
    AgentContext,
    AgentExtras,
    AgentResult,
    HttpError,
    LlmError,
    OutlineRef,
    agent,
    err,
    ok,
    parse_operation,
    run,
)

URGENCIES = ["now", "soon", "later"]
VERDICT_SCHEMA = {
    "type": "object",
    "properties": {"urgency": {"type": "string", "enum": URGENCIES}, "reason": {"type": "string"}},
    "required": ["urgency", "reason"],
    "additionalProperties": False,
}
INSTRUCTIONS = (
    "You triage issues. Data loss, security holes and crashes are `now`, other faults are `soon`, and wishes and "
    "questions are `later`. Give the reason in one sentence."
)


@dataclass
class ListIssues:
    repo: str
    limit: int = 5


@dataclass
class Triage(ListIssues):
    pass


def open_issues(ctx: AgentContext, request: ListIssues) -> list[dict[str, Any]]:
    headers = {"Accept": "application/vnd.github+json", "User-Agent": "issue-triage"}
    if token := ctx.env.get("GITHUB_TOKEN", ""):
        headers["Authorization"] = f"Bearer {token}"
    query = urlencode({"state": "open", "per_page": 100})
    response = ctx.http.fetch(
        f"{ctx.env['GITHUB_API_URL']}/repos/{request.repo}/issues?{query}", headers=headers
    )
    if response.status != 200:
        raise HttpError(f"status {response.status}: {response.body[:200]}")
    # GitHub lists pull requests among the issues.
    return [issue for issue in response.json() if "pull_request" not in issue][: request.limit]


def judge(ctx: AgentContext, issue: dict[str, Any]) -> dict[str, Any]:
    ctx.stream.progress(f"Reading #{issue['number']}", tool_name="triage")
    report = json.dumps({"title": issue["title"], "body": (issue["body"] or "")[:4000]})
    messages = [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": report}]
    verdict = ctx.llm.generate_object(messages, VERDICT_SCHEMA, max_tokens=200).object
    return {"number": issue["number"], "title": issue["title"], **verdict}


@agent(
    id="issue-triage",
    version="1.0.0",
    description="Lists a GitHub repository's open issues, and sorts them by urgency",
    examples=['{"operation": "triage", "repo": "OWNER/NAME", "limit": 3}'],
    llm={"provider": "anthropic", "model": "claude-haiku-4-5"},
    environment={
        "optional": [
            {"name": "GITHUB_TOKEN", "description": "For private repositories and a higher rate limit"},
            {
                "name": "GITHUB_API_URL",
                "description": "For GitHub Enterprise",
                "default": "https://api.github.com",
            },
        ]
    },
)
def execute(prompt: str, ctx: AgentContext) -> AgentResult:
    try:
        request = parse_operation(prompt, {"list": ListIssues, "triage": Triage})
    except ValueError as error:
        return err(str(error))
    if not re.fullmatch(r"[\w-]+/[\w.-]+", request.repo):
        return err(f"repo must be OWNER/NAME, not {request.repo!r}")

    ctx.stream.intent(f"Fetching the open issues of {request.repo}")
    try:
        issues = open_issues(ctx, request)
        if not isinstance(request, Triage):
            return ok({"issues": [{"number": issue["number"], "title": issue["title"]} for issue in issues]})
        judged = sorted(
            (judge(ctx, issue) for issue in issues), key=lambda each: URGENCIES.index(each["urgency"])
        )
    except HttpError as error:
        return err(f"GitHub did not list the issues: {error}")
    except LlmError as error:
        return err(f"The model did not judge the issues: {error}")

    summary = (
        f"{sum(issue['urgency'] == 'now' for issue in judged)} of {len(judged)} issues need attention now"
    )
    outline = OutlineRef(service="github", title=f"Triage of {request.repo}", content=summary)
    return ok({"issues": judged}, AgentExtras(reasoning=summary, outline_refs=[outline]))


if __name__ == "__main__":
    run()
