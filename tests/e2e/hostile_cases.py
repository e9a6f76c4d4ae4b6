"""What hostile guests do in a run, and how each must end."""

from dataclasses import dataclass

import hostile_wat
from hostile_wat import RECURSION, SLEEP, SPIN, store

MIB = 1 << 20
STEERING = "\x1b[2J\x1b]0;title\x07\r\x9b\u202e\nerror: forged\r\n\r\nevent: result"


@dataclass
class Case:
    """`act` is a prompt for tests/guests/hostile, or the gaps of a guest in WAT."""

    act: object
    kind: str
    cause: str
    name: str = ""
    peak_mib: int = 100

    def __post_init__(self):
        self.name = self.name or self.act.replace(" ", "-")
        self.agent, self.prompt = ("hostile", self.act) if isinstance(self.act, str) else (self.name, "")

    def component(self, hostile, folder):
        return hostile if self.agent == "hostile" else hostile_wat.write(folder, self.name, **self.act)

    def describes(self, outcome):
        error = outcome.get("error", {})
        return error.get("kind") == self.kind and self.cause in error["message"]

    def check(self, outcome):
        assert self.describes(outcome), (self.name, str(outcome)[:500])


def wat(name, kind, cause, peak_mib=100, **gaps):
    return Case(gaps, kind, cause, name, peak_mib)


def in_a_row(instruction):
    """Minutes of work with no loop and no call of a guest's function, which is where Wasmtime can interrupt."""
    return {"pages": "1000", "execute": instruction * 3000}


CALL_HOST = "(call $missing-env (i32.const 0) (i32.const 0))"
PASS_60_MIB = f"(call $missing-env (i32.const {MIB}) (i32.const {60 * MIB}))"
FILL_60_MIB = f"(memory.fill (i32.const {MIB}) (i32.const 1) (i32.const {60 * MIB}))"
GROW_TABLE = "(loop $again (drop (table.grow (ref.null func) (i32.const 1000))) (br $again))"
GROW_EACH = "".join(f"(drop (memory.grow {index} (i32.const 1100)))" for index in range(4))

# Only a clock ends these.
COMPUTING = [
    Case("spin", "cpu", "--max-cpu"),
    Case("spin-on-wait", "cpu", "--max-cpu"),
    Case(f"name-variables {60 * MIB}", "cpu", "--max-cpu", peak_mib=200),
    wat("loop-in-realloc", "cpu", "--max-cpu", realloc=SPIN),
    wat("loop-in-post-return", "cpu", "--max-cpu", post_return=SPIN),
    wat("tail-calls", "cpu", "--max-cpu", execute="(return_call $execute (local.get 0))"),
    wat("host-calls-in-a-row", "cpu", "--max-cpu", 200, **in_a_row(PASS_60_MIB)),
    wat("fills-in-a-row", "cpu", "--max-cpu", 220, **in_a_row(FILL_60_MIB)),
]
WAITING = [
    Case("sleep", "timeout", "--timeout"),
    Case("wait", "timeout", "--timeout"),
    wat("asleep", "timeout", "--timeout", execute=SLEEP),
]

# These end at once, and cost little.
QUICK = [
    Case("wait-for-nothing", "trap", "nothing could wake it"),
    Case("recurse", "trap", "crashed"),
    Case("exit", "trap", "exited with status 0"),
    Case("panic 20000", "panic", "…"),
    Case("finish-as-llm", "trap", "did not start it"),
    Case("stream-from-http", "trap", "did not start it"),
    Case("finish-as-tool", "trap", "did not start it"),
    Case("forge-handle", "trap", "handle"),
    Case("return NaN", "trap", "result is not JSON"),
    Case("return {}x", "trap", "result is not JSON"),
    Case("return ", "trap", "result is not JSON"),
    Case("return-nested 129", "trap", "deeper than 128"),
    wat("recursion", "limit", "stack", **RECURSION),
    wat("table-growth", "memory", "table", module="(table 0 funcref)", execute=GROW_TABLE),
    wat("memory-leap", "memory", "--max-memory", execute="(drop (memory.grow (i32.const 60000)))"),
    wat("four-memories", "memory", "--max-memory", module="(memory 0)" * 3, execute=GROW_EACH),
    wat("much-randomness", "limit", "random", execute="(call $random (i64.const -1) (i32.const 280))"),
    wat("call-from-realloc", "trap", "cannot leave", realloc=CALL_HOST),
    wat("call-from-post-return", "trap", "cannot leave", post_return=CALL_HOST),
    wat("wild-realloc", "trap", "realloc", realloc="(return (i32.const -8))"),
    wat("wild-result", "trap", "out of bounds", execute=store(260, -8)),
    wat("no-such-case", "trap", "discriminant", execute=store(256, 2)),
    wat("not-utf-8", "trap", "utf-8", result=b'"\xff"'),
]

# These run into a limit on size or number.
FLOODING = [
    Case("grow", "memory", "--max-memory", peak_mib=356),
    Case("hold-calls", "limit", "10000 unfinished calls"),
    Case("drop-calls", "limit", "100000 calls"),
    Case("wait-on-copies 1000000", "limit", "handles"),
    Case("list-tools 1001", "agent", "listed its tools 1000 times"),
    Case("events 1", "limit", "100,000 events"),
    Case(f"progress {60 * MIB}", "limit", "event of over 1 MiB", peak_mib=160),
    Case("print 0", "limit", "100,000 lines"),
    Case("print 100000", "limit", "16 MiB"),
    Case(f"extras {33 * MIB}", "limit", "32 MiB"),
    Case("aliased-extras 100000", "limit", "over 64 MiB at once", peak_mib=170),
    Case(f"return-bytes {100 * MIB}", "limit", "over 64 MiB at once"),
    Case(f"return-bytes {33 * MIB}", "limit", "32 MiB"),
    Case(f"fail-bytes {60 * MIB}", "agent", "…", peak_mib=170),
    Case("return-nested 1000000", "trap", "deeper than 128"),
    wat(
        "handles",
        "limit",
        "handles",
        execute="(loop $again (drop (call $subscribe (i64.const 1))) (br $again))",
    ),
]
