import ctorch
from ctorch.frontend.calling.interceptors import active_interceptors, intercepting


def watcher(label, seen):
    return lambda op, arguments, proceed: seen.append((label, op.name)) or proceed()


def calls_of(profile, op):
    return {row.kernel: row.calls for row in profile.rows if row.op == op}


def test_the_innermost_interceptor_sees_an_op_first():
    x, seen = ctorch.ones(2), []
    with intercepting(watcher("outer", seen)):
        with intercepting(watcher("middle", seen)), intercepting(watcher("inner", seen)):
            x.exp()
        x.sin()
    assert seen == [("inner", "exp"), ("middle", "exp"), ("outer", "exp"), ("outer", "sin")]


def test_blocks_may_end_in_any_order():
    first, second = watcher("first", []), watcher("second", [])
    blocks = intercepting(first), intercepting(second)
    for block in blocks:
        block.__enter__()
    blocks[0].__exit__(None, None, None)
    assert active_interceptors() == [second]
    blocks[1].__exit__(None, None, None)
    assert active_interceptors() == []


def test_profiles_stack_with_other_interceptors():
    x, seen = ctorch.ones(2), []
    with ctorch.profile(quiet=True) as outer, intercepting(watcher("between", seen)):
        x.exp()
        with ctorch.profile(quiet=True) as inner:
            x.exp()
    assert seen == [("between", "exp")] * 2
    [(kernel, calls)] = calls_of(inner, "exp").items()
    assert kernel.startswith("cpu_") and calls == 1 and calls_of(outer, "exp") == {kernel: 2}


def test_profiles_round_a_capture_count_only_what_runs():
    function, x = ctorch.compile(lambda x: x @ x), ctorch.ones(2, 2)
    with ctorch.profile(quiet=True) as outer, ctorch.profile(quiet=True) as inner:
        function(x)
    assert sum(calls_of(inner, "matmul").values()) == 1 and outer.rows == inner.rows
