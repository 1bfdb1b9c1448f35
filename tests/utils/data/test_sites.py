"""Sites read the same loops and branches from the bytecode of every Python."""

import itertools
import textwrap

import pytest

from ctorch.utils.data._resuming.sites import Site


class Marks(dict):
    def __call__(self, name):
        self[name] = Site(self.origin, skip=1)
        return name


def marks_of(source):
    mark = Marks()
    mark.origin = Site()
    exec(textwrap.dedent(source), {"mark": mark, "itertools": itertools})
    return mark


def test_loops_hold_their_handlers_and_the_statements_that_leave_them():
    marks = marks_of("""
        mark("before")
        count = 0
        while count < 2:
            count += 1
            for _ in mark("iterable"):
                try:
                    next(iter(()))
                except StopIteration:
                    mark("handler")
                mark("body")
                if count == 2:
                    mark("leaving")
                    break
            mark("end")
        mark("after")
    """)
    depths = {name: len(site.loops) for name, site in marks.items()}
    assert depths == {
        **{"before": 0, "iterable": 1, "handler": 2, "body": 2},
        **{"leaving": 2, "end": 1, "after": 0},
    }


@pytest.mark.parametrize(
    ("statement", "always"),
    [
        ("mark('made')", True),
        ("if not round: mark('made')", False),
        ("(lambda: mark('made'))()", True),
        ("(lambda: round or mark('made'))()", False),
        ("next(mark('made') for _ in 'a')", False),
        ("next(map(mark, ['made']))", False),
    ],
)
def test_a_site_always_precedes_another_only_if_no_round_can_skip_it(statement, always):
    marks = marks_of(f"for round in range(2):\n    {statement}\n    mark('saved')")
    assert marks["made"].always_precedes(marks["saved"]) is always


def test_a_line_keeps_its_name_when_others_are_edited():
    first = marks_of("mark('a')\nmark('b')")
    edited = marks_of("size = 3\n\nmark('a')\nprint\nmark('b')")
    assert first["a"].lines[0] == edited["a"].lines[0] != edited["b"].lines[0]


def test_the_loops_around_the_origin_do_not_count():
    for _ in range(2):
        origin = Site()
        for _ in range(2):
            assert len(Site(origin).loops) == 1
