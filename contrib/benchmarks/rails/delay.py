#!/usr/bin/env python3
"""delay.py MILLISECONDS TAP TAP: a long cable between two tap devices, for kernels without netem.

It makes the devices, prints its process id, and goes on in the background until it is killed.
"""

import fcntl
import os
import select
import struct
import sys
import time
from collections import deque
from contextlib import suppress

TUNSETIFF = 0x400454CA
TAP_WITHOUT_PREFIX = 0x1002


def open_tap(name: str) -> int:
    tap = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tap, TUNSETIFF, struct.pack("16sH22x", name.encode(), TAP_WITHOUT_PREFIX))
    return tap


def carry(taps: list[int], delay: float) -> None:
    on_the_way: deque[tuple[float, int, bytes]] = deque()
    while True:
        wait = max(on_the_way[0][0] - time.monotonic(), 0) if on_the_way else None
        for tap in select.select(taps, [], [], wait)[0]:
            on_the_way.append((time.monotonic() + delay, sum(taps) - tap, os.read(tap, 65536)))
        while on_the_way and on_the_way[0][0] <= time.monotonic():
            with suppress(OSError):  # the far end is not up yet
                os.write(*on_the_way.popleft()[1:])


def main() -> None:
    taps = [open_tap(name) for name in sys.argv[2:4]]
    child = os.fork()
    if child != 0:
        print(child)
        return
    os.close(sys.stdout.fileno())
    carry(taps, float(sys.argv[1]) / 1000)


if __name__ == "__main__":
    main()
