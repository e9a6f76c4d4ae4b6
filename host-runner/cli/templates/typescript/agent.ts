import { agent, ok } from "islet-sdk";

export default agent({ id: "__ID__" }, async (prompt, ctx) => {
  const name = prompt.trim() || "world";
  ctx.stream.progress("Thinking of a greeting");
  // With a key, ask a model: (await ctx.llm.generate(`Greet ${name}`)).text
  return ok(`Hello, ${name}!`);
});
