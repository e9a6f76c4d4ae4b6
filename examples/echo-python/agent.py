"""The smallest agent. The same file runs on Islet and on Friday's own SDK."""

from friday_agent_sdk import AgentContext, AgentResult, agent, ok, run


@agent(id="echo-python", version="1.0.0", description="Answers with its prompt")
def execute(prompt: str, ctx: AgentContext) -> AgentResult:
    return ok({"echo": prompt})


if __name__ == "__main__":
    run()
