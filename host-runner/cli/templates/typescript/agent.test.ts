import assert from "node:assert/strict";
import test from "node:test";
import { ok } from "islet-sdk";
import { testContext } from "islet-sdk/testing";
import greet from "./agent.js";

test("greets by name", async () => {
  const result = await greet.run("Ada", testContext());

  assert.deepEqual(result, ok("Hello, Ada!"));
});
