"""Friday's artifact tools on a local folder."""

import base64
import json

import pytest
from mcp_servers import LIST, call, config, misbehaving, names, value

SUMMARY = "What the report says"


def create(content="text", title="Report", summary=SUMMARY, **data):
    return call(
        "create_artifact", data={"type": "file", "content": content, **data}, title=title, summary=summary
    )


def get(artifact_id, **rest):
    return call("get_artifact", artifactId=artifact_id, **rest)


def details(outcome):
    assert outcome["ok"]["is_error"], outcome
    assert set(outcome["ok"]["value"]) == {"error", "details"}
    return outcome["ok"]["value"]["details"]


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "out" / "artifacts"


@pytest.fixture
def run(probe, folder):
    return lambda *steps: probe.run(steps, "--artifacts", folder).data


def test_the_tools_need_the_grant(probe, run):
    assert "--artifacts DIR" in probe.call(create())["error"]["message"]
    assert names(run(LIST)[0]) == ["create_artifact", "get_artifact"]


def test_text_is_a_plain_file_that_a_later_run_reads(run, folder):
    text = "\ufeff# Café\r\n\U0001f30d\n"
    [created] = run(create(text, originalName="report.md"))
    artifact = value(created)

    assert created["ok"]["raw"]["isError"] is False
    assert (artifact["type"], artifact["title"], artifact["summary"]) == ("file", "Report", SUMMARY)
    size = len(text.encode())
    assert artifact["data"] == {
        "type": "file",
        "mimeType": "text/markdown",
        "size": size,
        "originalName": "report.md",
    }
    assert [path.name for path in folder.iterdir()] == [artifact["id"]]
    assert (folder / artifact["id"] / "content.md").read_bytes() == text.encode()

    latest, first, second = run(
        *(get(artifact["id"], **rest) for rest in [{}, {"revision": 1}, {"revision": 2}])
    )
    assert value(latest) == value(first) == {**artifact, "contents": text}
    assert "only revision 1" in details(second)


def test_binary_content_is_decoded_and_read_as_a_hint(run, folder):
    content = bytes(range(256))
    [created] = run(
        create(base64.encodebytes(content).decode(), contentEncoding="base64", mimeType="image/png")
    )
    [read] = run(get(value(created)["id"]))

    assert (folder / value(created)["id"] / "content.png").read_bytes() == content
    assert set(value(read)) - set(value(created)) == {"hint"}


def test_bad_arguments_are_named_and_nothing_is_stored(run, folder):
    cases = [
        ("title", create(title="")),
        ("title", create(title="t" * 201)),
        ("summary", create(summary="s" * 9)),
        ("summary", create(summary="s" * 501)),
        ("data.type", create(type="table")),
        ("data.content", create({"not": "text"})),
        ("data.mimeType", create(mimeType=None)),
        ("data.contentEncoding", create(contentEncoding="hex")),
        ("base64", create("not base64!", contentEncoding="base64")),
        ("artifactId", call("get_artifact")),
        ("revision", get("any", revision=0)),
    ]
    for (word, _), outcome in zip(cases, run(*(step for _, step in cases)), strict=True):
        assert word in details(outcome)
    assert not folder.exists()


def test_the_limits_count_characters_and_include_their_ends(run):
    assert all(map(value, run(create("", "t", "s" * 10), create("x", "é" * 200, "é" * 500))))


def test_no_name_or_id_leads_outside_the_folder(run, folder, tmp_path):
    odd = [
        "../../escape.txt",
        str(tmp_path / "escape"),
        "a./../../b",
        "..",
        "artifact.json",
        "a\0.b\n",
        "x" * 5000,
    ]
    [created] = run({"all": [create(originalName=name) for name in odd]})
    ids = [value(each)["id"] for each in created]

    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert sorted(path.parent for path in files) == sorted(folder / each for each in ids * 2)
    assert {path.name for path in files} == {"artifact.json", "content.txt", "content.json"}

    outside = (folder / ids[0]).rename(folder.parent / ids[0])
    for outcome in run(get(f"../{ids[0]}"), get(str(outside)), get(ids[0]), get(""), get(".")):
        assert "there is no artifact" in details(outcome)


@pytest.mark.parametrize(
    ("change", "fault"), [({"version": 3}, "format version 3"), ({"extension": "txt/../../x"}, "extension")]
)
def test_a_record_that_cannot_be_trusted_is_refused(run, folder, change, fault):
    artifact_id = value(run(create())[0])["id"]
    record = folder / artifact_id / "artifact.json"
    record.write_text(json.dumps({**json.loads(record.read_text()), **change}))

    assert fault in details(run(get(artifact_id))[0])


def test_a_folder_that_cannot_be_made_is_the_tools_error(run, folder):
    folder.parent.write_text("a file is in the way")
    assert "cannot write to the artifacts folder" in details(run(create())[0])


def test_artifacts_need_no_server_to_work(probe, folder, tmp_path):
    flags = config(tmp_path, broken=misbehaving("--no-such-flag"))
    assert value(probe.call(create(), "--artifacts", folder, *flags))["revision"] == 1
