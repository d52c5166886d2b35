"""Work that releases the interpreter, such as XLA's and the disk's, side by side."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

# Past this many, the Python between the calls is the limit.
CORES = min(os.cpu_count() or 1, 16)


def in_threads[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], threads: int
) -> Generator[Result, None, None]:
    """The results, in order. Work that has begun is finished even if the caller fails.

    Unlike an executor's `map`, this takes an item only when a thread is about to be free, so
    `items` may be endless or large. They are made in the caller's thread, where Ctrl-C arrives.
    """
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            del item
            while pending and (len(pending) > threads or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
