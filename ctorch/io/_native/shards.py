"""The index of weights that are split over several files, such as model.safetensors.index.json."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path, PurePath
from typing import IO, Any

from ctorch.io._limits import MOST_JSON_BYTES, UnreadableError, parse_json


def is_index(start: bytes) -> bool:
    """Whether a file that begins with `start` is JSON. A container's length has zero bytes."""
    return b"\0" not in start and start.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"{")


def read_shards(file: IO[bytes], size: int, load: Callable[[Path], Any]) -> dict[str, Any]:
    """The tensors that the index in `file` lists, in its order. `load` reads one shard."""
    index = parse_json(file.read()) if size <= MOST_JSON_BYTES else {}
    places = index.get("weight_map")
    if not isinstance(places, dict):
        raise UnreadableError("is JSON, but not an index of shards: it has no 'weight_map'")
    if not isinstance(name := getattr(file, "name", None), str):
        raise UnreadableError("is an index of shards; pass its path, so that they can be found")
    paths = {shard: _path_of(shard, Path(name).parent) for shard in places.values()}
    # By the real path, so that no spelling makes a file load twice.
    homes = {shard: path.resolve() for shard, path in paths.items()}
    distinct = {home: paths[shard] for shard, home in homes.items()}
    contents = {home: load(path) for home, path in distinct.items()}
    for key, shard in places.items():
        if not isinstance(contents[homes[shard]], dict) or key not in contents[homes[shard]]:
            raise UnreadableError(f"lists {key!r} in the shard {shard}, which does not hold it")
    return {key: contents[homes[shard]][key] for key, shard in places.items()}


def _path_of(shard: str, folder: Path) -> Path:
    # Links are followed, since download caches consist of them, but an index cannot make one.
    if PurePath(shard).anchor or ".." in PurePath(shard).parts:
        raise UnreadableError(f"names the shard {shard}, which is outside its folder")
    if not (folder / shard).is_file():
        raise UnreadableError(f"needs the shard {shard}, which is missing; put it beside the index")
    return folder / shard
