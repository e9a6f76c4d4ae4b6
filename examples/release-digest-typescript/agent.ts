// Typed input and output, requests and generations that overlap, and one failure not sinking the rest.
//
//   islet run examples/release-digest-typescript '{"repos": ["tokio-rs/tokio", "colinhacks/zod"]}'

import { agent, type Context, err, IsletError, ok } from "islet-sdk";
import * as z from "zod";

const Release = z.object({
  tag_name: z.string(),
  html_url: z.string(),
  body: z.string().nullish(),
});

const Verdict = z.object({
  summary: z.string().describe("What changed, in one sentence"),
  urgency: z.enum(["security", "breaking", "routine"]),
});

const Entry = Verdict.extend({ repo: z.string(), tag: z.string(), url: z.string() });

const NOTES_READ = 12_000;

export default agent(
  {
    id: "release-digest",
    input: z.object({
      repos: z
        .array(z.string().regex(/^[\w-]+\/[\w.-]+$/))
        .min(1)
        .max(20),
    }),
    output: z.object({
      releases: z.array(Entry),
      skipped: z.array(z.object({ repo: z.string(), reason: z.string() })),
    }),
    llm: { provider: "anthropic", model: "claude-haiku-4-5" },
    environment: {
      optional: [
        { name: "GITHUB_TOKEN", description: "For private repositories and a higher rate limit" },
        { name: "GITHUB_API_URL", default: "https://api.github.com" },
      ],
    },
    httpHosts: ["api.github.com"],
  },
  async ({ repos }, ctx) => {
    ctx.stream.intent(`Reading the latest release of ${repos.join(", ")}`);
    const outcomes = await Promise.all(repos.map((repo) => review(repo, ctx).catch(skip(repo))));
    const releases = outcomes.filter((outcome) => "tag" in outcome);
    const skipped = outcomes.filter((outcome) => "reason" in outcome);
    if (releases.length === 0) return err(skipped.map(({ reason }) => reason).join("\n"));

    const order = Verdict.shape.urgency.options;
    releases.sort((a, b) => order.indexOf(a.urgency) - order.indexOf(b.urgency));
    const outlineRefs = releases.map(({ repo, tag, summary }) => ({
      service: "github",
      title: `${repo} ${tag}`,
      content: summary,
    }));
    return ok({ releases, skipped }, { outlineRefs });
  },
);

async function review(repo: string, ctx: Context): Promise<z.infer<typeof Entry>> {
  const response = await ctx.http.fetch(`${ctx.env.GITHUB_API_URL}/repos/${repo}/releases/latest`, {
    headers: { accept: "application/vnd.github+json" },
    bearer: ctx.env.GITHUB_TOKEN,
    errorForStatus: true,
  });
  const release = await response.json(Release);
  ctx.stream.progress(`Judging ${repo} ${release.tag_name}`);
  const notes = release.body?.slice(0, NOTES_READ) || "There are no notes.";
  const { object } = await ctx.llm.generateObject(notes, Verdict, {
    system: `These are the release notes of ${repo}. Judge them for someone who depends on it.`,
  });
  return { repo, tag: release.tag_name, url: release.html_url, ...object };
}

/** A service that fails for one repository skips it. A refusal or a spent budget ends the run. */
function skip(repo: string): (error: unknown) => { repo: string; reason: string } {
  return (error) => {
    if (error instanceof IsletError && error.kind === "upstream") {
      return { repo, reason: error.message };
    }
    throw error;
  };
}
