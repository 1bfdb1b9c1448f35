"""Training scripts of many shapes, which run again from their first line to resume."""

import itertools
import zlib
from dataclasses import dataclass

import ctorch

EPOCHS = 3


def bar(batches):
    """A wrapper made of a generator, as `tqdm` is."""
    for batch in batches:  # noqa: UP028
        yield batch


def forever(loader):
    while True:
        yield from loader


def look_with_a_loop(loader):
    for batch in loader:
        return batch, None


def look_and_hold(loader):
    batches = iter(loader)
    return next(batches), batches


def try_the_gradients(loader):
    batch = next(iter(loader))
    ctorch.ones((), requires_grad=True).exp().backward()
    return batch, None


LOOKS = {
    "next": lambda loader: (next(iter(loader)), None),
    "for": look_with_a_loop,
    "held": look_and_hold,
    "whole": lambda loader: (list(loader), None),
}
TRIALS = {"gradients": try_the_gradients}
CYCLES = {
    "cycle": itertools.cycle,
    "cycle(enumerate)": lambda loader: itertools.cycle(enumerate(loader)),
    "cycle(bar)": lambda loader: itertools.cycle(bar(loader)),
    "zip(cycle)": lambda loader: zip(itertools.repeat(0), itertools.cycle(loader)),
    "islice(cycle)": lambda loader: itertools.islice(itertools.cycle(loader), 99),
}
WHOLE_EPOCHS = ["for", "bar"]
SHORT_EPOCHS = ["break", "break first", "islice", "zip"]
HELD = ["new iterator", "held wrapper"]
LASTING = ["restart", "forever"]


@dataclass
class Script:
    """`loop` tells how an epoch reads the loader, for `steps` steps unless it reads all of it."""

    loop: str
    steps: int
    trains: bool = True
    first_epoch: int = 0
    saves_steps: bool = True
    before_restore: str | None = None  # these name looks
    before_loop: str | None = None
    at_start: str | None = None
    in_step: str | None = None
    at_end: str | None = None

    def run(self, loader, draw, checkpoint=None):
        """Returns all that the run saw with its last weight, and its checkpoints."""
        model = ctorch.nn.ParameterList([ctorch.ones(())])
        (weight,), seen, saved, held = model, [], [], {}
        epoch, step = self.first_epoch, 0

        def look(where):
            if kind := getattr(self, where):
                batch, held[where] = (LOOKS | TRIALS)[kind](loader)
                if where in ("in_step", "at_end"):
                    seen.append(batch)

        def save(epoch):
            if checkpoint is None:
                parts = {"loader": loader, "epoch": epoch, "extra": (step, len(seen))}
                saved.append(ctorch.io.capture_checkpoint(model, **parts))

        def train(batch):
            nonlocal step
            step += 1
            seen.append((batch, draw()))
            if step == 2:
                look("in_step")
            if self.trains:
                (gradient,) = ctorch.grad(weight * zlib.crc32(repr(seen[-1]).encode()), weight)
                weight.detach().add_(gradient)
            is_last = self.loop == "break" and step == self.steps
            if self.saves_steps and not is_last:
                save(epoch)

        look("before_restore")
        if checkpoint is not None:
            progress = ctorch.io.restore_checkpoint(checkpoint, model, loader=loader)
            epoch, step = progress.epoch, progress.extra[0]
        look("before_loop")
        if lasting := {**CYCLES, "restart": iter, "forever": forever}.get(self.loop):
            batches = lasting(loader)
        while epoch < self.first_epoch + EPOCHS:
            look("at_start")
            left = self.steps - step
            match self.loop:
                case "for" | "bar":
                    for batch in loader if self.loop == "for" else bar(loader):
                        train(batch)
                case "break":
                    for batch in loader:
                        train(batch)
                        if step == self.steps:
                            break
                case "break first":
                    for index, batch in enumerate(loader):
                        if index == left:
                            break
                        train(batch)
                case "islice":
                    for batch in itertools.islice(loader, left):
                        train(batch)
                case "zip":
                    for batch, _ in zip(loader, range(left), strict=False):
                        train(batch)
                case "held wrapper":
                    batches = zip(range(left), loader, strict=False)
                    for _, batch in batches:
                        train(batch)
                case "restart":
                    for _ in range(left):
                        try:
                            batch = next(batches)
                        except StopIteration:
                            batches = iter(loader)
                            batch = next(batches)
                        train(batch)
                case _:
                    if self.loop == "new iterator":
                        batches = iter(loader)
                    for _ in range(left):
                        train(next(batches))
            look("at_end")
            epoch, step = epoch + 1, 0
            save(epoch)
        return [*seen, weight.item()], saved
