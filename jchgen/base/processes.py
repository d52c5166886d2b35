"""The processes that share one job, usually on several hosts."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from jchgen.base.errors import UserError


@dataclass(frozen=True)
class Processes:
    rank: int = 0
    size: int = 1
    anyone: Callable[[bool], bool] = bool
    """Waits until every process has called it, and says whether any passed True."""

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share[Sliceable: Any](self, items: Sliceable) -> Sliceable:
        return items[self.rank :: self.size]

    @contextmanager
    def together(self) -> Iterator[None]:
        """All leave the block at once. If one fails the others fail too, and do not wait for it."""
        try:
            yield
        except BaseException:
            self.anyone(True)
            raise
        if self.anyone(False):
            raise UserError("Another process of this job has stopped. See its message.")

    @contextmanager
    def led(self, context: Any) -> Iterator[None]:
        """The leader alone enters `context`, and the others wait for it to enter and to leave."""
        with ExitStack() as stack:
            with self.together():
                if self.leads:
                    stack.enter_context(context)
            yield
        self.anyone(False)


ALONE = Processes()
