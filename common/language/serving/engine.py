"""The thread that owns the model: it admits jobs as slots fall free, and steps them together."""

import collections
import itertools
import threading
import traceback
from collections.abc import Sequence

from longloom.common.base.logs import log
from longloom.common.hardware import explain_out_of_memory
from longloom.common.language.network import NO_IDS, LanguageModel
from longloom.common.language.serving.jobs import CANCELLED, FAILED, Job
from longloom.common.language.serving.slots import Slots
from longloom.common.language.weights import placed_for_decoding
from longloom.common.parallel.compiling import release_freed_memory

# A `PaddedNetwork` attends to all of its cache, so sequences start in short ones and move on.
_SHORT_LENGTHS = (256, 768)


class Engine:
    def __init__(self, model: LanguageModel, slots: int, max_length: int):
        self._model, self._slots = model, slots
        shorter = _SHORT_LENGTHS if model.left_padding else ()
        self._lengths = [*(x for x in shorter if x < max_length), max_length]
        self._pools: dict[Slots, list[Job]] = {}
        self._waiting = collections.deque[Job]()
        self._changed = threading.Condition()
        self._is_closed = False

    @property
    def running(self) -> int:
        return sum(map(len, self._pools.values()))

    def warm_up(self) -> None:
        parameters = placed_for_decoding(self._model)
        pools = [Slots(self._model, parameters, self._slots, length) for length in self._lengths]
        with explain_out_of_memory("Lower --slots or --max_length."):
            for pool in pools:
                pool.warm_up()
            for short, long in itertools.combinations(pools, 2):
                short.admit(self, NO_IDS)
                long.resume(self, short.take_out(self))
                long.release(self)
        self._pools = {pool: [] for pool in pools}
        release_freed_memory()

    def submit(self, jobs: Sequence[Job]) -> None:
        with self._changed:
            self._waiting.extend(jobs)
            self._changed.notify()

    def cancel(self, job: Job) -> None:
        with self._changed:
            job.is_cancelled = True
            if job in self._waiting:
                self._waiting.remove(job)
                job.emit(CANCELLED)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify()

    def run(self) -> None:
        while self._wait_for_work():
            try:
                self._admit()
                for pool in self._pools:
                    self._step(pool)
            except Exception:  # The jobs at hand fail, and the server goes on.
                log.error(traceback.format_exc())
                for pool, jobs in self._pools.items():
                    for job in list(jobs):
                        self._finish(pool, job, FAILED)
                    pool.reset()

    def _wait_for_work(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._is_closed or self._waiting or self.running)
        return not self._is_closed

    def _admit(self) -> None:
        while self.running < self._slots:
            with self._changed:
                if not self._waiting:
                    return
                job = self._waiting.popleft()
                pool = self._pool_for(job)
                self._pools[pool].append(job)
            scored = bool(job.echoed)
            count = pool.at_once(len(job.prompt) - 1, scored)
            pool.admit(job, job.prompt[:count], scored)
            if not scored:
                job.skip(count)

    def _pool_for(self, job: Job) -> Slots:
        """Two jobs that need a pool make all its slots take a step, so a third is free there."""
        needed = self._needed_length(job)
        return next(
            pool
            for pool, jobs in reversed(self._pools.items())
            if pool.length == needed or list(map(self._needed_length, jobs)).count(pool.length) > 1
        )

    def _needed_length(self, job: Job) -> int:
        return next((x for x in self._lengths if job.length < x), self._lengths[-1])

    def _step(self, pool: Slots) -> None:
        """Each prompt advances by one chunk, so that a long one holds up nobody's tokens."""
        jobs = self._pools[pool]
        for job in [job for job in jobs if job.is_cancelled]:
            self._finish(pool, job, CANCELLED)
        for job in filter(pool.is_reading, jobs):
            for logits in pool.read(job):
                job.take(logits)
        tokens = {job: job.previous for job in jobs if not pool.is_reading(job)}
        if not tokens:
            return
        for job, logits in zip(tokens, pool.step(tokens), strict=True):
            if reason := job.take(logits):
                self._finish(pool, job, reason)
            elif self._needed_length(job) > pool.length:
                self._move(pool, job)

    def _move(self, short: Slots, job: Job) -> None:
        long = self._pool_for(job)
        long.resume(job, short.take_out(job))
        self._pools[short].remove(job)
        self._pools[long].append(job)

    def _finish(self, pool: Slots, job: Job, reason: str) -> None:
        pool.release(job)
        self._pools[pool].remove(job)
        job.emit(reason)
