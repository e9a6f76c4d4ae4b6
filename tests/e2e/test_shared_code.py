"""Components that differ only in their initial memory share compiled code, and nothing else."""

import uuid
from pathlib import Path

import hostile_wat
import pytest
from caches import DAMAGE, Cached
from harness import islet, wait_until
from projects import ENTRIES, edit, new

AT = 0x100000
# The result is the three bytes at `AT`, which the run then overwrites.
GIVES_ITS_DATA = (
    f"(memory.copy (i32.const 0x1000) (i32.const {AT}) (i32.const 3))"
    + hostile_wat.store(260, 0x1000)
    + hostile_wat.store(264, 3)
    + hostile_wat.store(AT, 0x393939)
)


def interpreter(path, digits, heap="", execute=GIVES_ITS_DATA, **gaps):
    """A component with enough data to pass for an interpreter. It answers with `digits`."""
    data = f'(data (i32.const {AT}) "{digits}{"x" * (1 << 20)}")'
    path.write_bytes(hostile_wat.agent(heap=heap + data, execute=execute, **{"pages": 40, **gaps}))
    return path


@pytest.fixture
def cache(tmp_path):
    return Cached(tmp_path)


def test_only_equal_code_is_shared(cache, tmp_path):
    assert cache.run(interpreter(tmp_path / "a.wasm", 111)) == (111, True)
    assert cache.run(interpreter(tmp_path / "b.wasm", 222, pages=50)) == (222, False)
    assert cache.run(interpreter(tmp_path / "c.wasm", 333, start="(nop)")) == (333, True)
    assert cache.run(tmp_path / "a.wasm") == (111, False)


def test_each_run_on_a_worker_has_its_own_memory(serve, tmp_path):
    worker = serve(interpreter(tmp_path / "a.wasm", 111), "--http", "127.0.0.1:0")
    assert [worker.run("wat", "").json["data"] for _ in range(3)] == [111] * 3


def test_an_idle_agent_lets_go_of_its_memory_and_wakes_without_the_cache(serve, cache, tmp_path):
    env = {"ISLET_CACHE_DIR": cache.root.parent}
    worker = serve(interpreter(tmp_path / "a.wasm", 111), "--http", "127.0.0.1:0", env=env)
    memory = max(cache.root.glob("code/*"), key=lambda file: file.stat().st_size).name

    def is_mapped():
        return memory in Path(f"/proc/{worker.process.pid}/maps").read_text()

    assert not is_mapped()
    assert islet("cache", "clear", env=env).status == 0
    for _ in range(2):
        assert worker.run("wat", "").json["data"] == 111
        wait_until(lambda: not is_mapped(), "the memory to be unmapped")


def test_two_instances_of_a_module_keep_a_memory_each(cache, tmp_path):
    component = interpreter(
        tmp_path / "a.wasm",
        111,
        heap=f'(func (export "spoil") {hostile_wat.store(AT, 0x383838)})',
        instances="(core instance $second (instantiate $heap))",
        given='(with "second" (instance $second))',
        imports='(import "second" "spoil" (func $spoil))',
        execute="(call $spoil)" + GIVES_ITS_DATA,
    )
    assert cache.run(component)[0] == 111


def test_code_that_reads_a_data_segment_still_finds_it(cache, tmp_path):
    copy = f"(memory.init $late (i32.const {AT}) (i32.const 0) (i32.const 3))"
    component = interpreter(
        tmp_path / "a.wasm",
        111,
        heap=f'(data $late "777") (func (export "copy") {copy})',
        imports='(import "heap" "copy" (func $copy))',
        execute="(call $copy)" + GIVES_ITS_DATA,
    )
    assert cache.run(component)[0] == 777


def test_limits_hold_although_the_code_is_known(cache, tmp_path):
    cache.run(interpreter(tmp_path / "a.wasm", 111))
    large = interpreter(tmp_path / "b.wasm", 222, pages=400)
    done = islet("run", large, "--json", "--max-memory=10MiB", env={"ISLET_CACHE_DIR": cache.root.parent})
    assert "--max-memory" in done.error["message"]


@pytest.mark.parametrize("part", ["memory", "code"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_part_is_made_again(cache, tmp_path, part, damage):
    component = interpreter(tmp_path / "a.wasm", 111)
    cache.run(component)
    code, memory = sorted(cache.root.glob("code/*"), key=lambda file: file.stat().st_size)
    DAMAGE[damage](memory if part == "memory" else code)
    assert [cache.run(component), cache.run(component)] == [(111, part == "code"), (111, False)]


@pytest.mark.parametrize("language", ["python", "typescript"])
def test_an_edit_compiles_nothing_in_either_form(tmp_path, language):
    folder = new(tmp_path / "edited", language)
    assert islet("build", folder, cwd=tmp_path).status == 0
    edit(folder / ENTRIES[language], "Hello", f"Hello from {uuid.uuid4()}")
    steps = [
        islet("build", folder, cwd=tmp_path),
        islet("run", tmp_path / "edited.wasm"),
        islet("run", folder),
    ]
    assert [step.stderr for step in steps] == [f"Building {folder}\n", *["· Thinking of a greeting\n"] * 2]
    assert steps[1].stdout == steps[2].stdout
    assert "Hello from" in steps[1].stdout
