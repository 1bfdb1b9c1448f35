"""The size of the L2 cache. It sets only block sizes that do not change the order of sums."""

from functools import cache
from pathlib import Path

USUAL_BYTES, LEAST_BYTES, MOST_BYTES = 512 << 10, 256 << 10, 2 << 20


@cache
def second_level_bytes() -> int:
    try:
        size = Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text()
        # A larger one is shared by several cores.
        return min(max(int(size.strip().removesuffix("K")) << 10, LEAST_BYTES), MOST_BYTES)
    except (OSError, ValueError):
        return USUAL_BYTES
