"""The cache stays within its limit, and `islet cache` shows and clears it."""

import os
import re
import time

import pytest
from caches import Cached
from harness import islet


@pytest.fixture
def cache(tmp_path):
    return Cached(tmp_path)


def size_of(folder):
    return sum(file.stat().st_blocks * 512 for file in folder.rglob("*") if file.is_file())


def test_what_was_used_longest_ago_is_dropped(cache):
    often, once, *others = map(cache.component, "abcdefgh")
    cache.run(often)
    limit = {"ISLET_CACHE_LIMIT": int(size_of(cache.root) * 3.5)}
    cache.run(once, limit)
    for other in others:
        assert cache.run(often, limit) == ("a", False)
        cache.run(other, limit)
        # The metadata of the last one is written after the trim.
        assert size_of(cache.root) <= limit["ISLET_CACHE_LIMIT"] + 2 * 4096
    assert [cache.run(each, limit)[1] for each in (often, others[-1], once)] == [False, False, True]


def test_what_is_not_used_for_a_month_is_dropped(cache):
    old, new = map(cache.component, "ab")
    cache.run(old)
    for file in cache.root.glob("*/*"):
        os.utime(file, (time.time() - 31 * 24 * 3600,) * 2)
    cache.run(new)
    assert cache.run(old) == ("a", True)


def test_a_limit_below_one_component_still_runs_it(cache):
    assert cache.run(cache.component("a"), {"ISLET_CACHE_LIMIT": "1"}) == ("a", True)
    assert not list(cache.root.glob("code/*"))


def test_a_limit_that_is_no_size_is_named(cache):
    done = islet("run", cache.component("a"), env={"ISLET_CACHE_LIMIT": "lots"})
    assert (done.status, 'ISLET_CACHE_LIMIT: "lots" is not a size' in done.stderr) == (2, True)


def test_clearing_spares_a_running_worker_and_other_files(cache, serve):
    env, component = {"ISLET_CACHE_DIR": cache.root.parent}, cache.component("a")
    worker = serve(component, "--http", "127.0.0.1:0", env=env)
    (cache.root.parent / "build/mine").mkdir(parents=True)
    (cache.root.parent / "build/mine/notes").write_text("kept")

    shown = islet("cache", env=env).stdout
    assert re.fullmatch(
        rf"{cache.root.parent} holds ([\d.]+ KiB) of at most 2 ?GiB\n  compiled code +\1\n", shown
    )
    assert islet("cache", "clear", env=env).stdout.startswith("Removed ")
    assert "holds 0 B" in islet("cache", env=env).stdout
    assert (cache.root.parent / "build/mine/notes").read_text() == "kept"
    assert worker.run("a", "").json["data"] == "a"
    assert cache.run(component) == ("a", True)
