"""Leaves the heap so that a run writes to few pages, since the host must copy each one that it does."""

import gc

_NEAR = 64
_ROOMY_HOLE = 128 * 1024

_plugs: tuple[object, ...] = ()


def _plug_holes() -> None:
    """The allocator fills its smallest holes first, and they lie all over. With those gone, it stays in one place."""
    global _plugs
    start = previous = 0
    while previous - start < _ROOMY_HOLE:
        # A chain, because a growing list would leave new holes.
        _plugs = (_plugs,)
        address = id(_plugs)
        if not 0 < address - previous <= _NEAR:
            start = address
        previous = address


def freeze() -> None:
    gc.collect()
    # The collector writes to every object that it visits.
    gc.freeze()
    gc.disable()
    _plug_holes()
    gc.freeze()
    gc.enable()
