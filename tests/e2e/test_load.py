"""Files that must be refused at load, saying what to do."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import islet
from hostile_wat import SLEEP, SPIN, agent, store
from measuring import run_measured
from wasmtime import wat2wasm


def imports(interface):
    return agent(component=f'(import "{interface}" (instance (export "handle" (func))))')


def instances(module, count):
    return agent(component=f"(core module $m {module})" + "(core instance (instantiate $m))" * count)


def doubling(levels):
    nested = "(component)"
    for _ in range(levels):
        nested = f"(component {nested} (instance (instantiate 0)) (instance (instantiate 0)))"
    return agent(component=nested + "(instance (instantiate 0))")


def aliased_examples():
    """Fifty thousand examples that are all the same half mebibyte."""
    fill = """(local $at i32) (local.set $at (i32.const 0x10000))
        (loop $next (i64.store (local.get $at) (i64.const 0x0008000000080000))
          (br_if $next (i32.lt_u (local.tee $at (i32.add (local.get $at) (i32.const 8))) (i32.const 0x80000))))"""
    return agent(start=fill, metadata=store(68, 0x10000) + store(72, 50_000))


BUILD = "`islet build`"
REFUSED = {
    "empty": (lambda: b"", "not a WebAssembly component", BUILD),
    "text": (lambda: b"(component)\n", "not a WebAssembly component", BUILD),
    "core-module": (lambda: wat2wasm("(module)"), "core WebAssembly module", BUILD),
    "no-agent": (lambda: wat2wasm("(component)"), "does not export islet:agent/guest", BUILD),
    "truncated": (lambda: agent()[:700], "damaged", "copy it again"),
    "header-only": (lambda: agent()[:6], "not a WebAssembly component", BUILD),
    "trailing-bytes": (lambda: agent() + b"\xff\xff", "damaged", "copy it again"),
    "newer-world": (lambda: agent(world="islet:agent/guest@0.10.0"), "version 0.10.0", "upgrade Islet"),
    "fridays-world": (lambda: agent(world="friday:agent/agent"), "retired world", "source"),
    "unknown-import": (lambda: imports("acme:gpu/compute@1.0.0"), "acme:gpu/compute", "remove what needs it"),
    "unknown-function": (lambda: imports("islet:agent/llm@0.1.9"), "(handle)", "upgrade Islet"),
    "wasi-http": (lambda: imports("wasi:http/outgoing-handler@0.2.0"), "wasi:http", "SDK's http"),
    "mistyped-import": (
        lambda: agent(component='(import "islet:agent/stream@0.1.0" (instance (export "intent" (func))))'),
        "imports do not match",
        "rebuild",
    ),
    "no-execute": (lambda: agent(execute_name="run"), "no `execute` export", BUILD),
    "mistyped-execute": (lambda: agent(result_type="(list u8)"), "exports do not match", "rebuild"),
    "mistyped-metadata": (lambda: agent(id_type="(list u8)"), "exports do not match", "rebuild"),
    "many-memories": (lambda: instances("(memory 0)", 4), "at most 4 memories"),
    "many-tables": (lambda: instances("(table 0 funcref)", 17), "16 tables"),
    "many-instances": (lambda: instances("", 500), "at most 500 instances"),
    "doubling-instances": (lambda: doubling(40), "at most 500 instances"),
    "many-globals": (lambda: instances("(global (mut i32) (i32.const 0))" * 20_000, 400), "4 MiB of types"),
    "borrowed-module": (
        lambda: agent(component="(core module $m) (component (core instance (instantiate $m)))"),
        "instantiated where it is defined",
    ),
    "huge-memory": (lambda: agent(pages=65536), "--max-memory"),
    "huge-table": (lambda: agent(module="(table 9000000 funcref)"), "table"),
    "memory-64": (lambda: instances("(memory i64 1)", 1), "unsupported"),
    "shared-memory": (lambda: instances("(memory 1 1 shared)", 1), "unsupported"),
    "trap-at-start": (lambda: agent(start="unreachable"), "crashed"),
    "huge-metadata": (aliased_examples, "metadata is over the limit of 1 MiB"),
    "deep-schema": (lambda: agent(input_schema='{"a":' * 9000 + "1" + "}" * 9000), "deeper than 128"),
    "long-patterns": (lambda: agent(patterns=[r"\pL" * 100_000]), "patterns are over 8 KiB"),
    "costly-patterns": (lambda: agent(patterns=[r"\w{18}"] * 256), "validation of V0 is unusable"),
    "many-variables": (lambda: agent(patterns=[""] * 257), "over 256 variables"),
    "blank-description": (lambda: agent(description=" \n"), "description is blank"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_it_is_refused_with_its_cause(tmp_path, name):
    content, *words = REFUSED[name]
    (tmp_path / "agent.wasm").write_bytes(content())
    done, peak_mib = run_measured(tmp_path / "agent.wasm", "")
    assert (done.status, done.error["kind"]) == (2, "component")
    assert all(word in done.error["message"] for word in words), done.error
    assert peak_mib < 100


@pytest.mark.parametrize("field", ["id", "version"])
def test_a_name_cannot_steer_a_subject_a_path_or_a_terminal(tmp_path, field):
    for text in ["", "../up", "a/b", "a b", "*", ">", "a\r\nPUB x 0", "\x1b[2J", "-rf", "a\0", "é", "a" * 65]:
        (tmp_path / "agent.wasm").write_bytes(agent(**{field: text}))
        done = islet("inspect", tmp_path / "agent.wasm")
        assert done.status == 2 and f"invalid: {field} " in done.stderr, text
        assert done.stderr.replace("\n", "").isprintable()


def test_inspect_shows_a_description_as_one_line_of_text(tmp_path):
    (tmp_path / "agent.wasm").write_bytes(agent(description="a\x1b[2J\nIt asks for no access."))
    assert "  a\\u001b[2J It asks for no access.\n" in islet("inspect", tmp_path / "agent.wasm").stdout


def test_a_guest_that_never_gives_its_metadata_is_stopped(tmp_path):
    def load(gap, code):
        (tmp_path / f"{gap}.wasm").write_bytes(agent(**{gap: code}))
        return islet("run", tmp_path / f"{gap}.wasm", "--json", timeout=120).error

    with ThreadPoolExecutor() as pool:
        for error in pool.map(load, ["start", "metadata"], [SPIN, SLEEP]):
            assert error["kind"] == "component" and "over 10s" in error["message"]


def test_only_a_regular_file_of_bounded_size_is_read(tmp_path):
    os.mkfifo(tmp_path / "pipe.wasm")
    with (tmp_path / "sparse.wasm").open("wb") as sparse:
        sparse.truncate(257 << 20)
    for name in ["pipe.wasm", "sparse.wasm"]:
        assert "regular file of at most 256 MiB" in islet("run", tmp_path / name, timeout=60).stderr


def test_growth_past_a_memorys_own_maximum_fails_and_costs_nothing(tmp_path):
    grow = "(if (i32.ne (memory.grow (i32.const 3000)) (i32.const -1)) (then unreachable))"
    (tmp_path / "agent.wasm").write_bytes(agent(pages="16 16", execute=grow * 3))
    assert islet("run", tmp_path / "agent.wasm", "--json").data == "survived"


def test_a_long_value_is_not_matched_against_a_guests_pattern(tmp_path):
    (tmp_path / "agent.wasm").write_bytes(agent(patterns=["a"]))
    done = islet("run", tmp_path / "agent.wasm", "--json", "--env", "V0=" + "a" * 9000)
    assert "V0 is over 8 KiB" in done.error["message"]
