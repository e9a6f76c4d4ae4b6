// A tool loop over the agent's own functions, which use the global `fetch`, and any granted MCP tools.
//
//   islet run examples/trip-planner-typescript "Lisbon or Porto this weekend? I hate rain."

import { agent, ok, tool } from "islet-sdk";
import * as z from "zod";

const findPlace = tool({
  name: "find_place",
  description: "Gives the coordinates of the places with a name",
  input: z.object({ name: z.string() }),
  async run({ name }) {
    const found = await get("https://geocoding-api.open-meteo.com/v1/search", { name, count: "3" });
    const Place = z.object({
      name: z.string(),
      country: z.string().optional(),
      latitude: z.number(),
      longitude: z.number(),
    });
    return z.object({ results: z.array(Place).default([]) }).parse(found).results;
  },
});

const forecast = tool({
  name: "forecast",
  description: "Gives each of the next days' temperatures (°C) and chance of rain at a place",
  input: z.object({ latitude: z.number(), longitude: z.number(), days: z.int().min(1).max(16) }),
  run: ({ latitude, longitude, days }) =>
    get("https://api.open-meteo.com/v1/forecast", {
      latitude: String(latitude),
      longitude: String(longitude),
      forecast_days: String(days),
      daily: "temperature_2m_min,temperature_2m_max,precipitation_probability_max",
      timezone: "auto",
    }),
});

export default agent(
  {
    id: "trip-planner",
    examples: ["Lisbon or Porto this weekend? I hate rain."],
    llm: { provider: "anthropic", model: "claude-haiku-4-5" },
    httpHosts: ["*.open-meteo.com"],
  },
  async (question, ctx) => {
    const now = ctx.session?.datetime ?? new Date().toISOString();
    const { text, steps } = await ctx.llm.runTools(question, {
      system: `You advise travellers briefly, from the forecast and never from memory. It is ${now}.`,
      tools: [findPlace, forecast, ...(await ctx.tools.list())],
      onToolCall: (call) =>
        ctx.stream.progress(JSON.stringify(call.arguments), { toolName: call.name }),
    });
    return ok(text, { reasoning: `Answered in ${steps} steps` });
  },
);

async function get(url: string, query: Record<string, string>): Promise<unknown> {
  const response = await fetch(`${url}?${new URLSearchParams(query)}`, {
    signal: AbortSignal.timeout(10_000),
  });
  if (!response.ok) throw new Error(`status ${response.status}: ${await response.text()}`);
  return response.json();
}
