"""Training scripts of many shapes, which run again from their first line to resume.

They are written out as source, since the loader reads their loops.
"""

import textwrap
from dataclasses import dataclass

import ctorch


def bar(batches):
    """A wrapper made of a generator, as `tqdm` is."""
    for batch in batches:  # noqa: UP028
        yield batch


def forever(loader):
    while True:
        yield from loader


def ahead(loader):
    batches = iter(loader)
    waiting = next(batches, None)
    while waiting is not None:
        batch, waiting = waiting, next(batches, None)
        yield batch


def backward():
    ctorch.ones((), requires_grad=True).exp().backward()


LOOKS = {
    "next": "look = next(iter(loader))",
    "for": "for look in loader:\n    break",
    "held": "held = iter(loader)\nlook = next(held)",
    "whole": "look = list(loader)",
    "wrapped": "for look in itertools.islice(bar(loader), 2):\n    pass",
    "thrice": "look = [next(iter(loader)) for _ in range(3)]",
    "trial": "look = next(iter(loader))\nbackward()",
}

# What precedes the epochs, and an epoch with @ for its step.
BY_NEXT = "for _ in range(left):\n    batch = next(batches)\n@"
RESTART = """for _ in range(left):
    try:
        batch = next(batches)
    except StopIteration:
        batches = iter(loader)
        batch = next(batches)
@"""
LOOPS = {
    "for": ("", "for batch in loader:\n@"),
    "bar": ("", "for batch in bar(loader):\n@"),
    "break first": ("", "for at, batch in enumerate(loader):\n    if at == left: break\n@"),
    "islice": ("", "for batch in itertools.islice(loader, left):\n@"),
    "zip": ("", "for batch, _ in zip(loader, range(left)):\n@"),
    "held wrapper": ("", "batches = zip(range(left), loader)\nfor _, batch in batches:\n@"),
    "new iterator": ("", f"batches = iter(loader)\n{BY_NEXT}"),
    "restart": ("batches = iter(loader)", RESTART),
    "restart in each epoch": ("", f"batches = iter(loader)\n{RESTART}"),
}
CYCLES = {
    source: (f"batches = {source}", BY_NEXT)
    for source in (
        "itertools.cycle(loader)",
        "itertools.cycle(enumerate(loader))",
        "itertools.cycle(bar(loader))",
        "zip(itertools.repeat(0), itertools.cycle(loader))",
        "itertools.islice(itertools.cycle(loader), 99)",
    )
}
OTHERS = {
    "forever": ("batches = forever(loader)", BY_NEXT),
    "chain": ("batches = itertools.chain.from_iterable(itertools.repeat(loader))", BY_NEXT),
    "pass for each step": ("", "for _ in range(left):\n    batch = next(iter(loader))\n@"),
    "held generator": ("", f"batches = bar(loader)\n{BY_NEXT}"),
    "hidden generator": (
        "held = {}",
        f"held[0] = bar(loader)\n{BY_NEXT.replace('batches', 'held[0]')}",
    ),
    "ahead": ("", "for batch in ahead(loader):\n@"),
    "listed": ("", "for batch in list(loader)[step:]:\n@"),
}

SOURCE = """
import itertools
first, step = {first_epoch}, 0
{before_restore}
if checkpoint:
    first, step, _ = ctorch.io.restore_checkpoint(checkpoint, model, loader=loader).extra
{before_loop}
{opening}
if {saves_first} and not checkpoint:
    save(first, step)
for epoch in range(first, {first_epoch} + {epochs}):
{at_start}
    left = {steps} - step
{loop}
{at_end}
    step = 0
    save(epoch + 1, step)
"""
STEP = """step += 1
seen.append((batch, draw()))
if step == 2:
{in_step}
if {trains}:
    backward()
if {saves_steps}:
    save(epoch, step)"""


@dataclass
class Script:
    """`loop` tells how an epoch reads the loader, for `steps` steps unless it reads all of it."""

    loop: str
    steps: int = 0
    epochs: int = 3
    first_epoch: int = 0
    trains: bool = True
    counts: bool = True  # whether checkpoints are told the epoch
    saves_first: bool = False
    saves_steps: bool = True
    before_restore: str | None = None  # these name looks
    before_loop: str | None = None
    at_start: str | None = None
    in_step: str | None = None
    at_end: str | None = None

    def source(self):
        def look(kind, depth, is_seen=False):
            source = LOOKS[kind] + is_seen * "\nseen.append(look)" if kind else "pass"
            return textwrap.indent(source, depth * "    ")

        opening, loop = (LOOPS | CYCLES | OTHERS)[self.loop]
        step = STEP.format(**vars(self) | {"in_step": look(self.in_step, 1, is_seen=True)})
        parts = {
            "opening": opening,
            "loop": textwrap.indent(loop.replace("@", textwrap.indent(step, "    ")), "    "),
            "before_restore": look(self.before_restore, 0),
            "before_loop": look(self.before_loop, 0),
            "at_start": look(self.at_start, 1),
            "at_end": look(self.at_end, 1, is_seen=True),
        }
        return SOURCE.format(**vars(self) | parts)

    def run(self, loader, draw, checkpoint=None):
        """Returns all that the run saw, and its checkpoints. `self.look` is then the last look."""
        model, seen, saved = ctorch.nn.Identity(), [], []

        def save(epoch, step):
            counts = {"epoch": epoch, "step": step * (self.loop == "listed")} if self.counts else {}
            extra = epoch, step, len(seen)
            saved.append(ctorch.io.capture_checkpoint(model, loader=loader, extra=extra, **counts))

        names = globals() | locals()
        exec(self.source(), names)
        self.look = names.get("look")
        return seen, saved
