// The smallest agent.

import { agent, ok } from "islet-sdk";

export default agent(
  { id: "echo-typescript", version: "1.0.0", description: "Answers with its prompt" },
  (prompt) => ok({ echo: prompt }),
);
