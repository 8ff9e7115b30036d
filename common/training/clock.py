"""Training time and stop signals, on which the processes of a run must agree.

They exchange both along with each step, and read the answer with its metrics, so nobody waits.
Time is that of process 0.
"""

import time
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from longloom.common.parallel import meshes, processes


class SyncedClock:
    def __init__(self, mesh: Mesh, signals: list[int]):
        self._signals, self._agreed_signal, self._alone = signals, 0, not mesh.is_multi_process
        self._by_device, self._devices = NamedSharding(mesh, PartitionSpec(meshes.AXES)), mesh.size
        self._largest = jax.jit(lambda x: x.max(axis=0), out_shardings=meshes.readable(mesh))
        self._clock, self._uncounted = time.monotonic(), 0.0

    @property
    def signal(self) -> int:
        """The number of the signal that asks to stop, or 0."""
        return max(self._signals, default=0) if self._alone else self._agreed_signal

    def restart(self) -> None:
        """Leaves the time since the last tick out of the training time."""
        self._clock = time.monotonic()

    def tick(self) -> float:
        previous, self._clock = self._clock, time.monotonic()
        self._uncounted += self._clock - previous
        return self._clock - previous

    def send(self) -> Any:
        if self._alone:
            return None
        own = [self._take() * processes.leads(), max(self._signals, default=0)]
        return self._largest(
            meshes.place(np.array([own] * self._devices, np.float32), self._by_device)
        )

    def receive(self, sent: Any) -> float:
        """Returns the seconds to add to the training time."""
        if self._alone:
            return self._take()
        seconds, signal = np.asarray(sent).tolist()
        self._agreed_signal = self._agreed_signal or int(signal)
        return seconds

    def _take(self) -> float:
        seconds, self._uncounted = self._uncounted, 0.0
        return seconds
