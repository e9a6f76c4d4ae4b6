"""From TypeScript or JavaScript source to a run."""

import json
import shutil

import pytest
from harness import CACHE, ROOT, islet, wait_until
from projects import write
from servers import Reply, chat, chat_calling

OPTIONS = '{ id: "a", version: "1.0.0", description: "d" }'


def agent_of(data, before="", options=OPTIONS):
    return f'import {{ agent, ok }} from "islet-sdk";\n{before}\nexport default agent({options}, () => ok({data}));\n'


def run(source, *flags, **options):
    return islet("run", source, "prompt", "--json", *flags, **options)


def test_an_edit_is_picked_up_and_an_unchanged_project_needs_no_tools(tmp_path):
    write(tmp_path, {"agent.ts": agent_of("word", 'import { word } from "./lib/word";')})
    write(tmp_path, {"lib/word.js": 'export const word = "one";'})
    assert run(tmp_path).data == "one"
    wait_until(
        lambda: run(tmp_path).data and run(tmp_path, env={"PATH": ""}).status == 0, "a run without Node"
    )

    write(tmp_path, {"lib/word.js": 'export const word = "two";'})
    assert "Node.js 20" in run(tmp_path, env={"PATH": ""}).error["message"]
    assert run(tmp_path).data == "two"
    write(tmp_path, {"lib/word.ts": 'export const word: string = "preferred";'})
    assert run(tmp_path).data == "preferred"


def test_a_single_file_as_editors_save_it(tmp_path):
    source = "\ufeff// A comment\n" + agent_of("fail()", "const fail = () => null.x;")
    file = tmp_path / "my agent.js"
    file.write_bytes(source.replace("\n", "\r\n").encode())
    assert "my agent.js:3:" in run(file).stderr


def test_package_json_gives_the_entry_the_defaults_and_missing_packages(tmp_path):
    write(tmp_path / "shout", {"package.json": {"name": "shout", "version": "1.0.0"}})
    write(tmp_path / "shout", {"index.js": "module.exports = (text) => text.toUpperCase();"})
    dependencies = {"shout": "file:../shout", "islet-sdk": "^999.0.0"}
    manifest = {"version": "2.0.0", "description": "d", "main": "app.ts", "dependencies": dependencies}
    source = agent_of('shout("hi")', 'import shout from "shout";', '{ id: "a" }')
    project = write(tmp_path / "project", {"package.json": "\ufeff" + json.dumps(manifest), "app.ts": source})

    assert run(project).data == "HI"
    assert sorted(path.name for path in project.iterdir()) == ["app.ts", "package.json"]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (agent_of("1", "const broken = ;"), ["agent.ts:2:", "Unexpected"]),
        (agent_of("fs", 'import fs from "node:fs";'), ["agent.ts:2:", '"node:fs" is built into Node']),
        (agent_of("pad", 'import pad from "left-pad";'), ["agent.ts:2:", '"dependencies" in package.json']),
        (agent_of("run", 'import { run } from "islet-sdk";'), ["agent.ts:2:", "No matching export"]),
        (agent_of("1", 'throw new Error("at the top");'), ["agent.ts:2:", "at the top"]),
        (agent_of("1", "await new Promise(() => {});"), ["can never settle"]),
        (agent_of("1", options='{ id: "a", version: 1 }'), ["version", "must be a string"]),
        (agent_of("1", options=OPTIONS.replace("}", ", hosts: [] }")), ["no option hosts", "httpHosts"]),
        (agent_of("/a{2,1}/"), ["SyntaxError", "a{2,1}"]),
        ("export const nothing = 1;", ["export default agent("]),
    ],
    ids=["syntax", "built-in", "package", "export", "throw", "hang", "type", "key", "regex", "no-agent"],
)
def test_bad_source_gets_an_error_that_names_the_cause(tmp_path, source, expected):
    done = run(write(tmp_path, {"agent.ts": source}))
    assert done.status == 2
    assert all(part in done.error["message"] for part in expected), done.error["message"]


def test_a_snapshot_freezes_nothing_of_its_build(tmp_path):
    before = "const drawn = [Math.random(), crypto.randomUUID(), new Date()];"
    # A fixed place, so that the cache serves later runs of this test.
    project = write(CACHE / "unfrozen-typescript", {"agent.ts": agent_of("drawn", before)})
    component = tmp_path / "a.wasm"
    done = islet("build", project, "-o", component, env={"BUILD_SECRET": "hunter2-of-the-builder"})
    assert done.status == 0, done.stderr

    assert not set(run(component).data) & set(run(component).data)
    built = component.read_bytes()
    assert b"hunter2-of-the-builder" not in built
    assert str(CACHE).encode() not in built


def test_each_use_of_randomness_or_time_rules_out_preloading(tmp_path):
    fresh = [
        "Math.random()",
        "crypto.randomUUID()",
        "crypto.getRandomValues(new Uint8Array(1))",
        "Date.now()",
    ]
    fresh += [
        "new Date()",
        "Date()",
        "performance.now()",
        "setTimeout(() => {})",
        "try { Math.random() } catch {}",
    ]
    fixed = ["new Date(0)", "const kept = Math.random"]
    preload = json.dumps(str(ROOT / "guest-sdk/typescript/src/runtime/preload.ts"))
    tries = "".join(f"seen.push(await loadsRepeatably(async () => {{ {code} }}));" for code in fresh + fixed)
    source = agent_of("seen", f"import {{ loadsRepeatably }} from {preload}; const seen = []; {tries}")
    assert run(write(tmp_path, {"agent.ts": source})).data == [False] * len(fresh) + [True] * len(fixed)


def test_release_digest_example(server):
    release = {"tag_name": "v2", "html_url": "https://github.test/v2", "body": "Fixes a CVE"}
    github = server(lambda request: Reply(release) if "/a/tls/" in request.path else Reply(status=404))
    model = server(chat('{"summary": "A fix", "urgency": "security"}'))
    flags = ["--allow-http", github.host, "--env", f"GITHUB_API_URL={github.url}", "--model", "openai:m"]
    prompt = 'Facts {"date": "today"} then\n```json\n{"config": {"repos": ["a/tls", "a/bare"]}}\n```'

    data = islet(
        "run", ROOT / "examples/release-digest-typescript", prompt, "--json", *flags, env=model.as_openai
    ).data

    assert [(entry["repo"], entry["urgency"]) for entry in data["releases"]] == [("a/tls", "security")]
    assert [entry["repo"] for entry in data["skipped"]] == ["a/bare"]


def test_trip_planner_example_reports_a_refused_tool_to_the_model(server, tmp_path):
    model = server(chat_calling(("find_place", {"name": "Porto"})), chat("I cannot look it up"))
    # Without its islet.toml the example has no grant, so it cannot reach the real service.
    for name in ("agent.ts", "package.json"):
        shutil.copy(ROOT / "examples/trip-planner-typescript" / name, tmp_path)
    (tmp_path / "node_modules").symlink_to(ROOT / "node_modules")

    assert run(tmp_path, "--model", "openai:m", env=model.as_openai).data == "I cannot look it up"
    assert "--allow-http geocoding-api.open-meteo.com" in model.requests[1].json["messages"][-1]["content"]
