import assert from "node:assert/strict";
import test from "node:test";
import { testContext } from "islet-sdk/testing";
import digest from "./agent.js";

test("puts urgent releases first, and skips a repository with none", async () => {
  const ctx = testContext({
    env: { GITHUB_API_URL: "https://github.test" },
    http: ({ url }) =>
      url.includes("/bare/")
        ? { status: 404 }
        : { json: { tag_name: "v2", html_url: url, body: url.includes("/tls/") ? "CVE" : "Docs" } },
    llm: ({ prompt }) => ({
      object: { summary: prompt, urgency: prompt === "CVE" ? "security" : "routine" },
    }),
  });

  const result = await digest.run('{"repos": ["a/docs", "a/bare", "a/tls"]}', ctx);

  assert.ok(result.ok);
  assert.deepEqual(
    result.data.releases.map(({ repo }) => repo),
    ["a/tls", "a/docs"],
  );
  assert.match(result.data.skipped[0]?.reason ?? "", /status 404/);
});
