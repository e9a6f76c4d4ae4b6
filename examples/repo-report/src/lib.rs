//! An API client: typed input, overlapping requests, and a result with artifact and outline refs.

use std::cmp::Reverse;

use islet_sdk::prelude::*;

#[data]
struct Request {
    /// Repositories as `owner/name`.
    repos: Vec<String>,
}

#[data]
#[derive(Debug)]
struct Report {
    /// The most starred first.
    repos: Vec<Repo>,
    /// Why each of the others could not be read.
    problems: Vec<String>,
}

#[data]
#[derive(Debug)]
struct Repo {
    full_name: String,
    stargazers_count: u64,
    open_issues_count: u64,
}

#[agent(
    examples = [r#"{"repos": ["bytecodealliance/wasmtime", "nats-io/nats-server"]}"#],
    env(
        GITHUB_API_URL(default = "https://api.github.com", description = "The API's base URL"),
        GITHUB_TOKEN(optional, description = "Raises the rate limit and opens private repositories"),
    ),
    http = ["api.github.com"],
    tools = ["create_artifact"],
)]
async fn report(request: Request, ctx: &Context) -> AgentResult<Report> {
    if request.repos.is_empty() {
        return err("`repos` is empty: name at least one, as owner/name");
    }
    ctx.stream.intent(format!("Reading {} repositories", request.repos.len()));
    let outcomes = join_all(request.repos.iter().map(|name| fetch_repo(name, ctx))).await;

    let mut report = Report { repos: Vec::new(), problems: Vec::new() };
    for (name, outcome) in request.repos.iter().zip(outcomes) {
        match outcome {
            Ok(repo) => report.repos.push(repo),
            Err(failure) => report.problems.push(format!("{name}: {failure}")),
        }
    }
    report.repos.sort_by_key(|repo| Reverse(repo.stargazers_count));
    let Some(top) = report.repos.first() else { return err(report.problems.join("\n")) };

    let summary = format!("{} leads with {} stars", top.full_name, top.stargazers_count);
    let table = ctx.tools.create_artifact("Repository report", &summary, markdown(&report.repos));
    let table = table.mime_type("text/markdown").file_name("repos.md").await?;
    let outline =
        OutlineRef::new("github", "Repository report").content(summary).artifact(&table, "Open the table");
    Ok(Success::new(report).artifact(table).outline(outline))
}

async fn fetch_repo(name: &str, ctx: &Context) -> Result<Repo, Failure> {
    // The name becomes part of a URL that is sent with a token, so it must not reach another path.
    let is_segment = |part: &str| {
        !matches!(part, "" | "." | "..")
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    if !name.split_once('/').is_some_and(|(owner, repo)| is_segment(owner) && is_segment(repo)) {
        return err("expected owner/name");
    }
    let base = ctx.env.require("GITHUB_API_URL")?.trim_end_matches('/');
    let mut fetch = ctx.http.get(format!("{base}/repos/{name}")).header("user-agent", "islet-repo-report");
    if let Some(token) = ctx.env.get("GITHUB_TOKEN") {
        fetch = fetch.bearer(token);
    }
    let repo = fetch.await?.error_for_status()?.json()?;
    ctx.stream.progress(format!("Read {name}"));
    Ok(repo)
}

fn markdown(repos: &[Repo]) -> String {
    let mut table = String::from("| Repository | Stars | Open issues |\n|---|--:|--:|\n");
    for Repo { full_name, stargazers_count, open_issues_count } in repos {
        table += &format!("| `{full_name}` | {stargazers_count} | {open_issues_count} |\n");
    }
    table
}

#[cfg(test)]
mod tests {
    use islet_sdk::http::Response;
    use islet_sdk::testing::{FakeHost, elapsed};

    use super::*;

    #[islet_sdk::test]
    async fn ranks_what_it_could_read_and_explains_the_rest() {
        let host = FakeHost::new();
        host.http.delay(Duration::from_secs(1));
        host.http.reply(json!({"full_name": "a/small", "stargazers_count": 1, "open_issues_count": 0}));
        host.http.reply(json!({"full_name": "a/big", "stargazers_count": 9, "open_issues_count": 2}));
        host.http.reply(Response::new(404, "Not Found"));
        host.tools.reply(json!({"id": "table-1"}));
        let ctx = host.context().with_env("GITHUB_API_URL", "https://api.test");
        let repos = ["a/small", "a/big", "a/gone", "../user"].map(String::from).into();

        let result = report(Request { repos }, &ctx).await.unwrap();

        assert_eq!(result.data.repos[0].full_name, "a/big");
        assert_eq!(
            result.data.problems,
            [
                "a/gone: HTTP 404 from https://api.test/repos/a/gone: Not Found",
                "../user: expected owner/name"
            ]
        );
        assert_eq!(result.outline_refs[0].artifact_id.as_deref(), Some("table-1"));
        assert_eq!(elapsed(), Duration::from_secs(1), "the requests overlap");
    }
}
