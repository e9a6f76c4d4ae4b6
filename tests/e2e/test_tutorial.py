"""docs/tutorial.md, step by step, with its site and its provider on loopback."""

from harness import ROOT
from projects import Dev, blocks, edit, shell
from scripted_provider import PROVIDERS, Turn
from servers import Reply

PAGE = ROOT / "docs/tutorial.md"
SUMMARY = "It is short.\n"


def test_the_tutorial(tmp_path, server):
    provider, folder = PROVIDERS["anthropic"], tmp_path / "summary"
    site, model = server(Reply("An example page")), server(provider.play(Turn(SUMMARY)))

    def local(text):
        return text.replace("https://example.com", site.url).replace("example.com", site.host)

    def run(commands):
        return shell(local(commands), folder, env=provider.env(model))

    # A new block fails here until a step runs it.
    make, watch, ask, fetch, test, record, build = blocks(PAGE, "sh")
    (agent, agent_test), [config] = blocks(PAGE, "python"), blocks(PAGE, "toml")

    assert shell(make, tmp_path).endswith("Hello, Ada!\n")
    with Dev(*watch.removeprefix("islet dev").split(), cwd=folder) as dev:
        assert dev.next()["data"] == "Hello, Ada!"
        edit(folder / "agent.py", "Hello", "Hi")
        assert dev.next()["data"] == "Hi, Ada!"

    (folder / "agent.py").write_text(agent)
    assert run(ask) == SUMMARY
    assert local("--allow-http example.com") in run(f"exec 2>&1\n! {fetch}")
    (folder / "islet.toml").write_text(local(config))
    assert run(fetch) == SUMMARY
    assert "An example page" in model.requests[-1].body.decode()

    (folder / "test_agent.py").write_text(agent_test)
    assert "Ran 1 test" in run(f"exec 2>&1\n{test}")

    printed = run(record)
    assert printed.startswith(SUMMARY * 2)
    assert "11 → 7 tokens" in printed
    assert (len(site.requests), len(model.requests)) == (2, 3)

    assert run(build).endswith(SUMMARY)
