"""Reading a loader's state of version 1, which has no `version` key."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ctorch.frontend.ops.random.generator import Generator
from ctorch.utils.data._holdings import Snapshot, State, plain, read_state
from ctorch.utils.data._order import Journal
from ctorch.utils.data._streams import Streams


def upgraded(old: Mapping[str, Any], paths: list[str], persistent: bool) -> dict[str, Any]:
    """`old` in today's form. `paths` lead to the generators that it lists by position."""

    def snapshot(state: Mapping[str, Any]) -> Snapshot:
        generators = dict(zip(paths, map(_from_bytes, state["generators"]), strict=True))
        return {"generators": generators, "state_dicts": state["samplers"]}

    new = {"holdings": snapshot(old), "idle": {}, "pass": None}
    if (saved := old["pass"]) is None:
        return new
    states = [
        each["streams"] and {"generators": _from_streams(each["streams"])}
        for each in saved["positions"]
    ]
    if saved["finished"]:
        return new | {"idle": {"seed": saved["seed"], "states": states}} if persistent else new
    journal = Journal()
    for path, state in _from_streams(saved["origin"]["streams"]).items():
        journal.record(path, state)
    is_stream = old["layout"]["num_workers"] is not None
    reads = saved["cursor"] if is_stream else max(saved["cursor"], 1)
    new["pass"] = {
        "origin": snapshot(saved["origin"]),
        "journal": journal.state_dict() | {"reads": reads, "digest": None},
        "cursor": saved["cursor"],
        "seed": saved["seed"],
        "positions": [
            {"delivered": at["delivered"], "finished": at["finished"], "state": to, "digest": None}
            for at, to in zip(saved["positions"], states, strict=True)
        ],
        "inherited": None,
        "is_newest": True,
    }
    return new


def _from_bytes(state: Any) -> State:
    return read_state(Generator().set_state(state.cpu()))


def _from_streams(streams: Streams) -> dict[str, State]:
    version, words, spare = streams["python"]
    return {
        "ctorch": _from_bytes(streams["ctorch"]),
        "python": ["python", version, words.tolist(), spare],
        "numpy": ["numpy legacy", plain(streams["numpy"])],
    }
