"""Live tensors never share memory, and each allocator reuses it in its own way."""

import itertools

from hypothesis import given, strategies as st

from tunewright.compiler.analysis.liveness import BufferPool, FirstFit, Usage, assign_places


def program(*steps):
    """Each step is the tensors that it reads and writes, a letter for each."""
    return [Usage(list(reads), list(writes)) for reads, writes in steps]


def test_first_fit_takes_the_lowest_gap_that_is_large_enough():
    sizes = {"a": 2, "b": 1, "c": 4, "d": 1, "e": 3, "f": 2}
    steps = program(("x", "abcd"), ("bd", "e"), ("bde", "f"))
    arena = FirstFit()
    places = assign_places(steps, sizes.get, arena)
    assert places == {"a": 0, "b": 2, "c": 3, "d": 7, "e": 3, "f": 0}
    assert arena.size == 8


def test_a_pool_gives_out_what_was_freed_last_and_grows_it():
    sizes = {"a": 5, "b": 2, "c": 1, "d": 3}
    steps = program(("", "a"), ("a", "b"), ("ab", "c"), ("c", "d"))
    pool = BufferPool()
    assert assign_places(steps, sizes.get, pool) == {"a": 0, "b": 1, "c": 2, "d": 1}
    assert pool.sizes == [5, 3, 1]


@st.composite
def programs(draw):
    """Step n writes tensor n."""
    sizes = draw(st.lists(st.integers(1, 9), min_size=2, max_size=10))
    earlier = [st.sets(st.integers(-1, n - 1), max_size=3) for n in range(len(sizes))]
    steps = [Usage(sorted(draw(reads)), [n]) for n, reads in enumerate(earlier)]
    return steps, sizes, draw(st.sets(st.integers(0, len(sizes) - 1), max_size=2))


@given(programs())
def test_tensors_that_are_live_together_lie_apart(case):
    steps, sizes, kept = case
    arena = FirstFit()
    pool = BufferPool()
    offsets = assign_places(steps, sizes.__getitem__, arena, kept)
    buffers = assign_places(steps, sizes.__getitem__, pool, kept)
    for old, new in itertools.combinations(range(len(sizes)), 2):
        if old in kept or any(old in step.reads for step in steps[new:]):
            lower, upper = sorted((old, new), key=offsets.get)
            assert offsets[lower] + sizes[lower] <= offsets[upper]
            assert buffers[old] != buffers[new]
    for tensor, size in enumerate(sizes):
        assert offsets[tensor] + size <= arena.size
        assert size <= pool.sizes[buffers[tensor]]
