from islet import AgentContext, AgentResult, agent, ok


@agent(id="__ID__", version="0.1.0", description="Greets whoever asks")
def greet(prompt: str, ctx: AgentContext) -> AgentResult:
    name = prompt.strip() or "world"
    ctx.stream.progress("Thinking of a greeting")
    # With a key, ask a model: ctx.llm.generate(f"Greet {name}").text
    return ok(f"Hello, {name}!")
