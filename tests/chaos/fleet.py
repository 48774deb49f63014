"""Keep some workers running, as a supervisor would, and note any that ends unasked."""

import signal
import threading
import time
from contextlib import contextmanager

from chaos.proxy import NotReached

# A worker that starts while a topic's limit is lowered is right to refuse.
_EXPECTED_REFUSAL = "Set max.message.bytes"


class Fleet:
    def __init__(self, deployment, size):
        self.size = size
        self.crashes = []
        self._deployment = deployment
        self._running = []
        self._taken = set()
        self._lock = threading.Lock()

    def supervise(self):
        with self._lock:
            for worker in [w for w in self._running if w.process.poll() is not None]:
                if worker not in self._taken:
                    self._running.remove(worker)
                    self._note_crash(worker)
            while len(self._running) < self.size:
                self._running.append(self._deployment.start_worker(ready=False))

    def pick(self, chance):
        with self._lock:
            if free := [worker for worker in self._running if worker not in self._taken]:
                return chance.choice(free)
        raise NotReached

    @contextmanager
    def take(self, worker):
        """One fault has a worker at a time. If it ends meanwhile, it is replaced afterwards."""
        with self._lock:
            if worker in self._taken or worker not in self._running:
                raise NotReached
            self._taken.add(worker)
        try:
            yield worker
        finally:
            with self._lock:
                self._taken.remove(worker)
                if worker.process.returncode is not None:
                    self._running.remove(worker)

    def drain(self, worker):
        # A signal that comes while Python is still importing ends it by the default action.
        if worker.stop() not in (0, -signal.SIGTERM):
            self._note_crash(worker)

    def _note_crash(self, worker):
        if _EXPECTED_REFUSAL not in (last_words := worker.log_path.read_text()[-3000:]):
            self.crashes.append(f"{worker.log_path.name} ended: {last_words}")

    @contextmanager
    def frozen(self, worker, seconds):
        worker.process.send_signal(signal.SIGSTOP)
        try:
            yield
            time.sleep(seconds)
        finally:
            worker.process.send_signal(signal.SIGCONT)

    @contextmanager
    def stopped(self):
        """With no other fault under way."""
        with self._lock:
            running, self._running = self._running, []
            threads = [threading.Thread(target=self.drain, args=(w,)) for w in running]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()
            yield

    def errors(self):
        return [
            f"{worker.log_path.name}: {entry}"
            for worker in self._deployment.workers
            for entry in worker.logs()
            if entry["level"] == "error"
        ]
