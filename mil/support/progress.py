"""Progress with the time left: a bar on a terminal, and occasional lines in a log."""

import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")

#: In a log, a step says where it is after this many seconds, and then as often.
SECONDS_BETWEEN_LINES = 10.0
_is_logged = False


def set_logged(is_logged: bool) -> None:
    """Choose whether progress is reported where there is no terminal."""
    global _is_logged
    _is_logged = is_logged


@contextmanager
def logged() -> Iterator[None]:
    """Report progress even where there is no terminal, as the commands do."""
    before = _is_logged
    set_logged(True)
    try:
        yield
    finally:
        set_logged(before)


def progress(
    items: Collection[Item], doing: str, unit: str, show: bool | None = None, earlier: int = 0
) -> Iterator[Item]:
    """`items`, with progress on standard error. By default a stored notebook gets none.

    The count goes on from `earlier`, the number of items done before the work was resumed.
    """
    from tqdm import tqdm  # `mil --help` need not wait for it

    total = earlier + len(items)
    if show is False or not (show or sys.stderr.isatty() or _is_logged):
        yield from items
    elif show or sys.stderr.isatty():
        yield from tqdm(
            items,
            doing,
            total,
            initial=earlier,
            unit=unit,
            leave=bool(show),
            delay=0 if show else 1,
        )
    else:
        start = last = time.monotonic()
        for done, item in enumerate(items, 1):
            yield item
            if (now := time.monotonic()) - last >= SECONDS_BETWEEN_LINES:
                left = tqdm.format_interval((now - start) / done * (len(items) - done))
                print(f"{doing}: {unit} {earlier + done} of {total}, {left} left", file=sys.stderr)
                last = now
