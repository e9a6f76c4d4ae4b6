"""The HTTP capability, against real sockets."""

import email.utils
import gzip
import threading
import time

import pytest
from authority import Authority
from servers import Hangup, Reply


def get(url, **request):
    return {"http": {"url": url, **request}}


def allow(*servers):
    return [word for server in servers for word in ("--allow-http", server.host)]


def redirect(location, status=302):
    return Reply(status=status, headers={"Location": location})


def test_a_request_crosses_whole(probe, server):
    api = server(Reply(b"\x00\xff", 201, {"X-Reply": "yes"}))
    request = {
        "method": "post",
        "query": {"q": "a b&é"},
        "headers": {"X-A": "1", "Host": "evil.test"},
        "body": [0, 255],
    }
    reply = probe.call(get(f"{api.url}/p?x=1", **request), *allow(api))["ok"]
    [seen] = api.requests
    assert (seen.method, seen.path, seen.body) == ("POST", "/p?x=1&q=a+b%26%C3%A9", b"\x00\xff")
    assert (seen.headers["X-A"], seen.headers["Host"]) == ("1", api.host)
    assert (reply["status"], reply["body"]) == (201, [0, 255])
    assert ["x-reply", "yes"] in reply["headers"]


def test_nothing_is_granted_by_default_and_each_refusal_is_logged_once(probe, server):
    api = server(Reply("no"))
    done = probe.run([get(api.url), get(api.url)])
    assert [result["error"]["kind"] for result in done.data] == ["denied", "denied"]
    assert done.stderr.count(f"--allow-http {api.host}") == 1
    assert api.requests == []


def test_a_wildcard_reaches_neither_a_local_address_nor_a_name_for_one(probe, server):
    api = server(Reply("local"))
    by_name = get(f"http://localhost:{api.server_port}")
    literal, named = probe.run([get(api.url), by_name], "--allow-http", "*:*").data
    assert (literal["error"]["kind"], named["error"]["kind"]) == ("denied", "denied")
    assert "--allow-private-http localhost" in named["error"]["message"]
    assert api.requests == []
    assert probe.call(by_name, "--allow-private-http", "*:*")["ok"]["body"] == "local"
    assert probe.call(by_name, "--allow-http", f"localhost:{api.server_port}")["ok"]["body"] == "local"


def test_proxy_variables_are_ignored(probe, server):
    api, proxy = server(Reply("direct")), server(Reply("proxied"))
    env = {"http_proxy": proxy.url, "ALL_PROXY": proxy.url, "no_proxy": None, "NO_PROXY": None}
    assert probe.call(get(api.url), *allow(api), env=env)["ok"]["body"] == "direct"


@pytest.mark.parametrize(
    "fault",
    [
        {"url": "file:///etc/hostname"},
        {"url": "/relative"},
        {"url": "http://user:pass@HOST/"},
        {"method": "CONNECT"},
        {"method": "GET /x HTTP/1.1\r\n"},
        {"headers": {"X-A": "a\r\nX-Injected: 1"}},
        {"headers": {"X A": "a"}},
        {"body": "in a GET"},
        {"retries": 11},
        {"timeout_ms": 0},
    ],
    ids=str,
)
def test_a_malformed_request_is_never_sent(probe, server, fault):
    api = server(Reply())
    request = {"url": api.url, **fault}
    request["url"] = request["url"].replace("HOST", api.host)
    assert probe.call({"http": request}, *allow(api))["error"]["kind"] == "invalid-request"
    assert api.requests == []


def test_each_redirect_needs_a_grant_and_credentials_stay_with_their_origin(probe, server):
    other = server(Reply("arrived"))
    api = server(lambda request: redirect("/second" if request.path == "/" else f"{other.url}/third"))
    request = get(api.url, headers={"Authorization": "Bearer t", "X-Api-Key": "k", "Accept": "text/plain"})
    assert other.host in probe.call(request, *allow(api))["error"]["message"]
    assert other.requests == []

    assert probe.call(request, *allow(api, other))["ok"]["url"] == f"{other.url}/third"
    assert api.requests[-1].headers["Authorization"] == "Bearer t"
    crossed = other.requests[0].headers
    assert (crossed["Authorization"], crossed["X-Api-Key"], crossed["Accept"]) == (None, None, "text/plain")


@pytest.mark.parametrize(
    ("status", "method", "body"), [(302, "GET", b""), (303, "GET", b""), (307, "POST", b"data")]
)
def test_a_redirected_post_follows_the_fetch_standard(probe, server, status, method, body):
    api = server(redirect("/next", status), Reply())
    probe.call(get(api.url, method="POST", body="data"), *allow(api))
    assert (api.requests[1].method, api.requests[1].body) == (method, body)


def test_redirects_are_bounded_and_optional(probe, server):
    api = server(redirect("/again"))
    looped, manual = probe.run([get(api.url), get(api.url, follow_redirects=False)], *allow(api)).data
    assert "redirected more than 10" in looped["error"]["message"]
    assert manual["ok"]["status"] == 302


@pytest.mark.parametrize(
    ("request_", "attempts"),
    [
        ({}, 3),
        ({"retries": 0}, 1),
        ({"method": "POST"}, 1),
        ({"method": "POST", "headers": {"Idempotency-Key": "k"}}, 3),
        ({"method": "POST", "retries": 1}, 2),
    ],
    ids=str,
)
def test_only_what_is_safe_is_retried_by_default(probe, server, request_, attempts):
    api = server(Reply("later", 503, {"Retry-After": "0"}))
    assert probe.call(get(api.url, **request_), *allow(api))["ok"]["status"] == 503
    assert len(api.requests) == attempts


def test_retry_after_is_honoured_unless_it_outlasts_the_timeout(probe, server):
    api = server(Reply(status=429, headers={"Retry-After": "1"}), Reply("done"))
    assert probe.call(get(api.url), *allow(api))["ok"]["body"] == "done"
    assert api.requests[1].at - api.requests[0].at >= 1

    tomorrow = email.utils.formatdate(time.time() + 86_400, usegmt=True)
    api = server(Reply(status=429, headers={"Retry-After": tomorrow}))
    assert probe.call(get(api.url), *allow(api))["ok"]["status"] == 429
    assert len(api.requests) == 1


def endless(chunk, pause=0):
    for _ in range(10_000):
        yield chunk
        time.sleep(pause)


def cut_short():
    yield "half"
    raise Hangup


@pytest.mark.parametrize(
    ("reply", "timeout_ms", "kind", "cause"),
    [
        (lambda _: Reply(endless(b"x" * 65536)), None, "upstream", "32 MiB"),
        (
            lambda _: Reply(gzip.compress(bytes(40 << 20)), headers={"Content-Encoding": "gzip"}),
            None,
            "upstream",
            "32 MiB",
        ),
        (lambda _: Reply(endless(b"x", 0.05)), 300, "timed-out", "300ms"),
        (lambda _: Reply(delay=600), 300, "timed-out", "300ms"),
        (lambda _: Reply(cut_short()), None, "upstream", "failed"),
        (lambda _: Reply("not gzip", headers={"Content-Encoding": "gzip"}), None, "upstream", "failed"),
    ],
    ids=["endless", "bomb", "slow", "silent", "cut", "garbled"],
)
def test_a_failing_server_gives_a_typed_error(probe, server, reply, timeout_ms, kind, cause):
    api, healthy = server(reply), server(Reply("fine"))
    failed, after = probe.run(
        [get(api.url, timeout_ms=timeout_ms, retries=0), get(healthy.url)], *allow(api, healthy)
    ).data
    assert failed["error"]["kind"] == kind
    assert cause in failed["error"]["message"]
    assert after["ok"]["body"] == "fine"


def test_calls_overlap_up_to_64_and_then_queue(probe, server):
    wave, running, peak = threading.Barrier(64, timeout=20), set(), []

    def meet(request):
        running.add(request.path)
        peak.append(len(running))
        wave.wait()
        running.remove(request.path)
        return Reply(request.path)

    api = server(meet)
    results = probe.call({"all": [get(f"{api.url}/{n}") for n in range(128)]}, *allow(api))
    assert [result["ok"]["body"] for result in results] == [f"/{n}" for n in range(128)]
    assert max(peak) == 64


def test_dropping_a_call_closes_its_connection(probe, server):
    streaming, closed = threading.Event(), threading.Event()

    def until_closed():
        try:
            streaming.set()
            yield from endless(b"x", 0.01)
        finally:
            closed.set()

    slow = server(lambda _: Reply(until_closed()))
    quick = server(lambda _: Reply(str(streaming.wait(20))), lambda _: Reply(str(closed.wait(20))))
    race, after = probe.run(
        [{"race": [get(slow.url), get(quick.url)]}, get(quick.url)], *allow(slow, quick)
    ).data
    assert (race[0], after["ok"]["body"]) == (1, "True")


def test_https_needs_a_trusted_certificate_for_the_host(probe, server, tmp_path):
    authority = Authority(tmp_path)

    def fetch(name, env):
        api = server(Reply("private"), tls=authority.tls(name))
        return probe.call(get(api.url, retries=0), *allow(api), env=env)

    assert fetch("127.0.0.1", authority.env)["ok"]["body"] == "private"
    assert "certificate" in fetch("127.0.0.1", {})["error"]["message"]
    assert "certificate" in fetch("other.test", authority.env)["error"]["message"]
