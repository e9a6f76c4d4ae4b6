"""Equal source gives equal bytes, and no hash or address steers what a recording holds."""

import shutil
from pathlib import Path

import pytest
from harness import islet
from projects import ENTRIES, edit, new, write
from python_agents import source
from servers import Reply

# Pinned, and one of them is built from a folder.
DEPENDENCIES = {
    "python": {
        "requirements.txt": "six==1.17.0\n./local\n",
        "local/pyproject.toml": '[project]\nname = "local"\nversion = "1"\n',
        "local/nearby.py": "NAMES = frozenset('abc')\n",
    },
    "typescript": {
        "package.json": {"version": "1.0.0", "description": "d", "dependencies": {"zod": "4.6.7"}}
    },
    "rust": {},
}
IMPORTS = {
    "python": "import nearby, six, statistics\n",
    "typescript": 'import { z } from "zod";\nz.object({ a: z.string() }).parse({ a: "" });\n',
    "rust": "",
}


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("language", ENTRIES)
def test_two_folders_and_two_empty_caches_give_equal_bytes(tmp_path, language):
    first = write(new(tmp_path / "one/same", language), DEPENDENCIES[language])
    entry = first / ENTRIES[language]
    entry.write_text(IMPORTS[language] + entry.read_text())
    second = shutil.copytree(first, tmp_path / "another place/deeper/named otherwise")
    built = []
    for folder, zone in [(first, "UTC"), (second, "Asia/Kolkata")]:
        env = {"ISLET_CACHE_DIR": folder.parent / "cache", "CARGO_TARGET_DIR": None, "TZ": zone}
        done = islet("build", folder, "-o", folder.parent / "built.wasm", env=env, timeout=900)
        assert done.status == 0, done.stderr
        assert "evaluated ahead of time" not in done.stderr
        # Every step says whom it is for.
        assert all(str(folder) in line for line in done.stderr.splitlines())
        built.append((folder.parent / "built.wasm").read_bytes())
        shutil.rmtree(env["ISLET_CACHE_DIR"])
        if folder == first and language == "rust":
            shutil.copy(first / "Cargo.lock", second)
    is_equal = built[0] == built[1]
    assert is_equal
    # The interpreters name the folders of those who built them.
    private = [tmp_path, *([Path.home() / ".cargo"] if language == "rust" else [])]
    assert [path for path in private if bytes(path) in built[0]] == []
    assert islet("run", tmp_path / "one/built.wasm", "Ada").stdout == "Hello, Ada!\n"


def test_sets_replay_on_the_source_and_on_the_component(tmp_path, server):
    api = server(lambda _: Reply())
    body = """
        class Page:
            def __init__(self, name): self.name = name
        for name in {f"s{n}" for n in range(12)}: ctx.http.fetch(f"{prompt}/{name}")
        for page in {Page(f"o{n}") for n in range(12)}: ctx.http.fetch(f"{prompt}/{page.name}?at={id(page)}")
        return ok(hash("text"))
    """
    folder, recording = write(tmp_path / "sets", {"agent.py": source(body)}), tmp_path / "run.jsonl"
    live = islet("run", folder, api.url, "--json", "--record", recording, "--allow-http", api.host)
    assert len(api.requests) == 24
    assert islet("build", folder, cwd=tmp_path).status == 0
    for agent in (folder, tmp_path / "test.wasm"):
        again = islet("run", agent, "--replay", recording, "--json")
        assert (again.data, again.stderr) == (live.data, "")
    # Without a journal the source takes a quicker way, with the same hashes.
    assert islet("run", folder, api.url, "--json", "--allow-http", api.host).data == live.data


ORDERS = """
    seen = []
    async def visit(name):
        seen.append(name)
        try:
            await asyncio.sleep(0 if prompt != "group" else 60)
        finally:
            seen.append(name)
        return name
    names = range(20)
    if prompt == "as_completed":
        seen += [await each for each in asyncio.as_completed([visit(name) for name in names])]
    elif prompt == "wait":
        done, _ = await asyncio.wait({asyncio.create_task(visit(name)) for name in names})
        seen += [done.pop().result(), *(task.result() for task in done)]
    elif prompt == "futures":
        futures = {asyncio.Future(): name for name in names} | {asyncio.gather(visit(n)): n for n in names}
        assert all(isinstance(each, asyncio.Future) for each in [*futures, asyncio.current_task()])
        seen += [futures[each] for each in {each for each in futures}]
    else:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.01), asyncio.TaskGroup() as group:
                for name in names:
                    group.create_task(visit(name))
    return ok(seen)
"""


@pytest.mark.parametrize("way", ["as_completed", "wait", "futures", "group"])
def test_an_unrelated_edit_does_not_reorder_asyncio(tmp_path, way):
    folder = write(
        tmp_path, {"agent.py": source(ORDERS, "import contextlib\nUNUSED = 0", keyword="async def")}
    )
    before = islet("run", folder, way, "--json").data
    assert len(before) >= 40
    if way in ("as_completed", "wait"):
        assert before == [*range(20)] * 3
    edit(folder / "agent.py", "UNUSED = 0", "import decimal\nUNUSED = [bytes(n) for n in range(999)][::2]")
    assert islet("run", folder, way, "--json").data == before
    assert islet("run", folder, way, "--json", "--record", tmp_path / "run.jsonl").data == before
