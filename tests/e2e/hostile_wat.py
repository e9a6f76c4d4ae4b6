"""Agents from tests/guests/hostile-wat/agent.wat, with its gaps filled."""

import struct

from harness import ROOT
from wasmtime import wat2wasm

GAPS = {
    **dict.fromkeys(["component", "module", "start", "realloc", "metadata", "execute", "post_return"], ""),
    **dict.fromkeys(["heap", "instances", "given", "imports"], ""),
    "pages": "16",
    "id_type": "string",
    "result_type": "string",
    "execute_name": "execute",
    "world": "islet:agent/guest@0.1.0",
}
SPIN = "(loop $again (br $again))"
RECURSION = {"module": "(func $recurse (call $recurse))", "execute": "(call $recurse)"}


def sleep(millis):
    return f"(call $wait (i32.const 0) (i32.const 0) (i32.const 1) (i32.const {millis}) (i32.const 280))"


SLEEP = sleep(-1)


def memory_image(id, version, description, result, input_schema, patterns):
    """The metadata and the result, laid out by the canonical ABI."""
    image = bytearray(512)

    def span(content, length=None):
        content = content.encode() if isinstance(content, str) else content
        image.extend(bytes(-len(image) % 8) + content)
        return struct.pack("<II", len(image) - len(content), len(content) if length is None else length)

    def some(text):
        return struct.pack("<I", 1) + span(text)

    image[8:32] = span(id) + span(version) + span(description)
    image[76:88] = some(input_schema)
    variables = [span(f"V{n}") + bytes(28) + some(pattern) + bytes(20) for n, pattern in enumerate(patterns)]
    image[160:168] = span(b"".join(variables), len(variables))
    image[260:268] = span(result)
    return "".join(f"\\{byte:02x}" for byte in image)


def agent(
    id="wat", version="1", description="d", result='"survived"', input_schema="{}", patterns=(), **gaps
):
    """The bytes of a component."""
    data = memory_image(id, version, description, result, input_schema, patterns)
    template = (ROOT / "tests/guests/hostile-wat/agent.wat").read_text()
    return bytes(wat2wasm(template.format(**{**GAPS, **gaps}, data=data)))


def write(folder, id="wat", **parts):
    path = folder / f"{id}.wasm"
    path.write_bytes(agent(id, **parts))
    return path


def store(address, value):
    return f"(i32.store (i32.const {address}) (i32.const {value}))"
