"""The real door, detectors and controller on a virtual clock, with all that they would store."""

from rackwatch.core.decisions import Decision, decode_control
from rackwatch.pipeline.store import operations
from tests.simulation.service import Log, Service, Store


class VirtualRun:
    def __init__(self, site, adapters, start_ms):
        self.now_ms, self.sent = start_ms, []
        self._site, self._adapters = site, adapters
        self._log, self.shown = Log(), Store()
        self.restart()

    def restart(self):
        clocks = (lambda: self.now_ms), (lambda: self.now_ms / 1000)
        self.service = Service(self._site, self._log, self.shown, self._adapters, *clocks)

    def step(self, now_ms, items):
        self.now_ms = now_ms
        self.sent += items
        if items:
            self.service.send(items)
        self.service.step()

    def records(self, table):
        return list(self.shown.tables[table].values())

    def save(self, store):
        """Into a real store, as the writers would."""
        store.roll_up(store.write(self.sent))
        store.write_decisions(self.records("incidents"), self.records("actions"))
        entries = map(decode_control, self._log.topics["control"])
        operations.write(store.database, [each for each in entries if isinstance(each, Decision)])
        return store
