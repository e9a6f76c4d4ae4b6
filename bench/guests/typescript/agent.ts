// Does one operation `count` times, and gives the milliseconds that took. Each language has the same guest.

import { agent, ok } from "islet-sdk";

interface Job {
  operation: "overlap" | "http" | "llm" | "object" | "tool" | "list" | "progress" | "stream";
  count: number;
  url: string;
  size: number;
}

const ANSWER = { type: "object", properties: { text: { type: "string" } }, required: ["text"] };

export default agent(
  {
    id: "bench-typescript",
    version: "0.1.0",
    description: "Makes the calls that the benchmarks time",
    llm: { model: "openai:bench" },
  },
  async (prompt, ctx) => {
    const { operation, count, url, size }: Job = JSON.parse(prompt);
    const text = "x".repeat(size);
    const started = performance.now();
    const operations = {
      http: () => ctx.http.fetch(url, { errorForStatus: true }),
      llm: () => ctx.llm.generate(text),
      object: () => ctx.llm.generateObject(text, ANSWER),
      tool: () => ctx.tools.call("tool-0", { text }),
      list: () => ctx.tools.list(),
      progress: () => ctx.stream.progress("hello"),
      stream: async () => {
        for await (const _piece of ctx.llm.stream("hello"));
      },
    };
    if (operation === "overlap") {
      await Promise.all(Array.from({ length: count }, operations.http));
    } else {
      for (let done = 0; done < count; done++) await operations[operation]();
    }
    return ok(performance.now() - started);
  },
);
