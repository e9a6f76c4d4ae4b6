"""The compile cache is only a shortcut: whatever happens to it, the right code runs."""

import ctypes
import hashlib
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import hostile_wat
import pytest
from caches import DAMAGE, Cached, flip_a_bit
from harness import islet
from measuring import address_space

# The cache trusts a file's times once they are two seconds old.
SETTLED = 2.2


@pytest.fixture
def cache(tmp_path):
    return Cached(tmp_path)


@pytest.mark.parametrize("part", [Cached.index_of, Cached.code_of])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_compiled_again_once(cache, part, damage):
    component = cache.component("a")
    assert cache.run(component) == ("a", True)
    DAMAGE[damage](part(cache, component))
    assert [cache.run(component), cache.run(component)] == [("a", True), ("a", False)]


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_metadata_is_asked_for_again(cache, damage):
    component = cache.component("a")
    cache.run(component)
    (entry,) = cache.root.glob("metadata/*")
    whole = entry.read_bytes()
    DAMAGE[damage](entry)
    assert cache.run(component) == ("a", False)
    assert (entry.read_bytes(), entry.stat().st_mode & 0o777) == (whole, 0o600)


def test_changes_show_after_digests_are_remembered(cache):
    replaced, damaged, other = map(cache.component, "abc")
    assert [cache.run(each)[0] for each in (replaced, damaged)] == ["a", "b"]
    time.sleep(SETTLED)
    assert [cache.run(each) for each in (replaced, damaged)] == [("a", False), ("b", False)]
    assert len(list(cache.root.glob("digests/*"))) == 4

    stood = replaced.stat()
    assert stood.st_size == other.stat().st_size
    replaced.write_bytes(other.read_bytes())
    os.utime(replaced, ns=(stood.st_atime_ns, stood.st_mtime_ns))
    flip_a_bit(cache.code_of(damaged))
    assert [cache.run(each) for each in (replaced, damaged)] == [("c", True), ("b", True)]

    for remembered in cache.root.glob("digests/*"):
        flip_a_bit(remembered)
    assert [cache.run(each)[0] for each in (replaced, damaged)] == ["c", "b"]


def link_elsewhere(folder):
    folder.symlink_to(shutil.move(folder, folder.with_name("elsewhere")))


# Only root can give a folder away. The library's own tests play another user under any.
EXPOSURES = [lambda folder: folder.chmod(0o777), lambda folder: folder.chmod(0o770), link_elsewhere]
EXPOSURES += [lambda folder: os.chown(folder, 65534, -1)] * (os.geteuid() == 0)


@pytest.mark.parametrize("folder", ["", "index", "code"])
@pytest.mark.parametrize("expose", EXPOSURES)
def test_a_folder_that_others_can_change_is_not_trusted(cache, folder, expose):
    wanted, planted = map(cache.component, "ab")
    assert [cache.run(wanted)[0], cache.run(planted)[0]] == ["a", "b"]
    cache.index_of(planted).rename(cache.index_of(wanted))
    expose(cache.root / folder)
    assert cache.run(wanted) == ("a", True)
    assert "set ISLET_CACHE_DIR" in cache.last.stderr


def obey_permissions():
    """Makes root lose CAP_DAC_OVERRIDE when it starts the next program."""
    if os.geteuid() == 0:
        drop_capability, dac_override = 24, 1
        assert ctypes.CDLL(None).prctl(drop_capability, dac_override, 0, 0, 0) == 0


def test_a_read_only_cache_is_used_and_does_without_new_entries(cache):
    old, new = map(cache.component, "ab")
    cache.run(old)
    for folder in [cache.root, *cache.root.iterdir()]:
        folder.chmod(0o500)
    assert cache.run(old, preexec_fn=obey_permissions) == ("a", False)
    assert cache.run(new, preexec_fn=obey_permissions) == ("b", True)
    assert "cannot write to the cache" in cache.last.stderr


def test_a_cache_that_cannot_be_made_is_done_without(cache):
    cache.root.parent.write_text("a file")
    assert cache.run(cache.component("a")) == ("a", True)
    assert "cannot write to the cache" in cache.last.stderr


def test_many_first_runs_at_once_leave_only_whole_entries(cache):
    component = cache.component("a")
    with ThreadPoolExecutor(12) as pool:
        runs = list(pool.map(lambda _: Cached(cache.folder).run(component)[0], range(12)))
    assert runs == ["a"] * 12
    assert cache.run(component) == ("a", False)
    assert all(
        hashlib.sha256(code.read_bytes()).hexdigest() == code.name for code in cache.root.glob("code/*")
    )


def test_a_run_fits_in_a_small_address_space_and_shares_a_cache_with_others(cache):
    component = cache.component("a")
    for compiles in (True, False):
        assert cache.run(component) == ("a", compiles)
        assert cache.run(component, **address_space(512)) == ("a", compiles)


@pytest.mark.parametrize(
    ("gaps", "kind"),
    [({"execute": "(drop (memory.grow (i32.const 30000)))"}, "memory"), ({"pages": 30000}, "component")],
)
def test_a_guest_that_outgrows_the_address_space_is_told_so(tmp_path, gaps, kind):
    component = hostile_wat.write(tmp_path, **gaps)
    error = islet("run", component, "--json", "--max-memory=3GiB", **address_space(512)).error
    assert error["kind"] == kind and "ulimit -v" in error["message"]
