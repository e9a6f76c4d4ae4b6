"""The short form of scripts/soak."""

import pytest
from soak import check_flat, soak


def test_mixed_runs_are_all_answered_with_flat_memory_and_handles(component, tmp_path):
    soak(4000, tmp_path, component)


@pytest.mark.parametrize(("leak", "what"), [((2, 0), "memory"), ((0, 4), "file handles")])
def test_a_leak_fails_it(leak, what):
    with pytest.raises(AssertionError, match=what):
        check_flat([(100 + leak[0] * done, 20 + leak[1] * done) for done in range(20)])
