"""Every guest against every case, directly and through the Friday bridge, and proof that the cases can fail."""

import json
import re
import subprocess

import pytest
from harness import ROOT, TARGET, islet
from projects import blocks

SUITE = ROOT / "tests" / "conformance"
GROUPS = {file.stem: json.loads(file.read_text()) for file in (SUITE / "cases").glob("*.json")}
LANGUAGES = ["rust", "python", "typescript", "c"]
FRIDAY_MAX_PAYLOAD = 8 << 20


@pytest.fixture(scope="session")
def c_guest():
    component = TARGET / "test-components" / "conformance-c.wasm"
    subprocess.run([SUITE / "c" / "build", component], check=True)
    return component


@pytest.fixture
def guest(request, component):
    return lambda name: (
        request.getfixturevalue("c_guest") if name == "c" else component(SUITE.relative_to(ROOT) / name)
    )


@pytest.fixture(params=["direct", "friday"])
def route(request, nats):
    return ["--friday", nats(max_payload=FRIDAY_MAX_PAYLOAD).url] if request.param == "friday" else []


def verdicts(done):
    return {
        name: verdict for verdict, name in re.findall(r"^(ok|FAIL|lacks) +(.+)$", done.stdout, re.MULTILINE)
    }


def assert_conforms(done, lacks_sdk=False):
    """The expected names come from the files, so a case that the binary lacks is a failure too."""
    assert done.status == 0, re.sub(r"(?m)^(ok|lacks) .*\n", "", done.stdout) + done.stderr
    assert verdicts(done) == {
        f"{name}/{case['name']}": "lacks" if lacks_sdk and group["sdk"] else "ok"
        for name, group in GROUPS.items()
        for case in group["cases"]
    }


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_component_conforms(language, guest, route):
    assert_conforms(islet("conform", guest(language), *route), lacks_sdk=language == "c")


@pytest.mark.parametrize("language", ["python", "typescript"])
def test_source_conforms_without_a_snapshot(language):
    assert_conforms(islet("conform", SUITE / language))


def test_the_cases_that_every_guest_must_pass_number_over_100():
    assert sum(len(group["cases"]) for group in GROUPS.values() if not group["sdk"]) >= 100


# Each of the wrong guest's mistakes: the case that catches it, and what the report has to show.
MISTAKES = {
    "metadata/every field crosses": ['-    "version": "1.2.3"', '+    "version": "0.1.0"'],
    "extras/reasoning": ['-  "reasoning": "because"'],
    "values/Unicode in the prompt": ['-    "naïve 日本語', '+    "na?ve ???'],
    "values/big integers in the result": [
        "123456789012345678901234567890",
        '+    "long": 1.2345678901234568e+29',
    ],
    "events/events before err arrive": ['-    "one"'],
    "llm/every option crosses": ['-        "max_tokens": 7', '+        "max_tokens": 4096'],
    "errors/upstream from each capability": [
        '-      "kind": "upstream"',
        '+      "kind": "other"',
        '"never made"',
    ],
    "freshness/ordinary randomness is fresh in each run": ['two runs gave the same data: ["4"]'],
}


def only(*names):
    return [flag for name in names for flag in ("--only", name)]


def report_of(done, name):
    return done.stdout.partition(f"FAIL  {name}\n")[2].partition("\n\n")[0]


def test_a_wrong_guest_fails_with_a_diff_for_each_mistake(guest, route):
    right, lacked = "values/a plain prompt", "tool-loop/an answer at once"
    done = islet("conform", guest("wrong"), *route, *only(right, lacked, *MISTAKES))

    assert done.status == 1
    assert verdicts(done) == {right: "ok", lacked: "lacks", **dict.fromkeys(MISTAKES, "FAIL")}
    assert done.stdout.endswith(f"1 passed, {len(MISTAKES)} failed, 1 in groups that the guest lacks\n")
    for name, lines in MISTAKES.items():
        assert all(line in report_of(done, name) for line in lines), report_of(done, name)


def test_gates_catch_calls_that_take_turns_or_are_never_cancelled(guest):
    gates = {
        "overlap/replies in reverse reach the right branches": '{"await_event":"b"}',
        "overlap/a generation that loses a race is cancelled": '{"await_cancelled":1}',
    }
    done = islet("conform", guest("wrong"), "--timeout", "2s", *only(*gates))

    assert done.status == 1
    for name, gate in gates.items():
        assert f"was still held by {gate}" in report_of(done, name), done.stdout


def test_what_cannot_be_checked_is_refused(guest, component, nats):
    for arguments, cause in [
        ([component("examples/echo")], "not a conformance guest"),
        ([guest("rust"), "--only", "no such case"], "matches no case"),
        ([guest("rust"), "--friday", nats().url], f"max_payload: {FRIDAY_MAX_PAYLOAD}"),
    ]:
        done = islet("conform", *arguments)
        assert (done.status, done.stdout) == (2, "")
        assert cause in done.stderr


def test_a_guest_cannot_lack_a_group_of_the_wit(tmp_path):
    source = tmp_path / "agent.py"
    source.write_text(
        "from islet import agent, ok\n"
        "agent(id='lazy', version='1', description='Lacks too much')(lambda prompt, ctx: ok([['overlap']]))\n"
    )
    done = islet("conform", source)

    assert done.status == 2
    assert 'lacks "overlap", which is not one of the SDK-level groups' in done.stderr


def test_the_manual_has_every_step_and_group_and_its_example_is_a_case():
    page = ROOT / "docs/conformance.md"
    manual = page.read_text()
    steps = set(re.findall(r'"op": "(\w+)"', json.dumps(GROUPS)))

    assert {name for name in [*steps, *GROUPS] if f"`{name}`" not in manual} == set()
    assert json.loads(blocks(page, "json")[0]) in GROUPS["overlap"]["cases"]
