"""The flags that make several processes one job."""

from dataclasses import dataclass

from jchgen.base import console
from jchgen.base.errors import UserError, first_line
from jchgen.base.processes import ALONE, Processes
from jchgen.base.settings import Count, Natural, checked


@dataclass(frozen=True)
class Hosts:
    distributed: bool = False
    """Share the work with the other processes of a Slurm, Open MPI or TPU job."""
    coordinator: str | None = None
    """Without such a scheduler, HOST:PORT of process 0. It implies --distributed."""
    processes: Count | None = None
    """With --coordinator, the number of processes."""
    process: Natural | None = None
    """With --coordinator, this one's number, from 0."""

    def join(self) -> Processes:
        """Call it before anything uses a device. Only the first process then prints notes."""
        checked(self)
        by_hand = [value is not None for value in (self.coordinator, self.processes, self.process)]
        if any(by_hand) and not all(by_hand):
            raise UserError("--coordinator, --processes and --process go together.")
        if not (self.distributed or any(by_hand)):
            return ALONE

        import jax

        from jchgen.base import devices

        # That service would take SIGTERM away from the trainer, which saves on it.
        jax.config.update("jax_enable_preemption_service", False)
        try:
            jax.distributed.initialize(self.coordinator, self.processes, self.process)
        except (ValueError, RuntimeError) as error:
            raise UserError(
                f"The processes cannot join ({first_line(error)}). Start them with srun or mpirun, "
                "or give each --coordinator, --processes and its own --process."
            ) from error
        processes = devices.processes()
        processes.anyone(False)  # connects now, while none is busy
        if not processes.leads:
            console.silence()
        return processes
