"""What a real service has in force after its log is lost or damaged."""

import shutil
from contextlib import closing

import pytest

from rackwatch.core.records import Event
from rackwatch.core.settings.storage import StoreSettings
from rackwatch.core.times import now_ms
from rackwatch.pipeline.log.sqlite import SqliteLog
from rackwatch.pipeline.service import store_directory
from rackwatch.pipeline.store import open_store
from rackwatch.pipeline.store.operations import recollect
from tests.support.operated import operated
from tests.support.serving import eventually


def delete_the_log(directory):
    shutil.rmtree(directory)


def cleared(data_dir):
    with closing(open_store(StoreSettings(), store_directory(data_dir))) as store:
        return [each.target for each in recollect(store.database).clears]


def damage_the_snapshot(directory):
    with closing(SqliteLog(directory)) as log:
        log.save("controller", b"1 decision {")


@pytest.mark.parametrize("mishap", [delete_the_log, damage_the_snapshot])
def test_what_the_api_shows_is_in_force_again(tmp_path, mishap):
    with operated(tmp_path) as service:
        incident = service.lose_gpu("n1")
        service.command("approve", "n1")
        service.wait_for_drain("n1", "held")
        service.command("silence", "n2", why="recabling", for_s=3600).raise_for_status()
        service.command("pause", why="firmware day").raise_for_status()
        assert service.stop() == 0
        mishap(service.data_dir / "log")
        service.start()

        def guard_of(node):
            return [each["guard"] for each in service.get("drains", target=node)["items"]]

        service.send(*(Event(now_ms(), f"{node}/gpu0", "xid.79") for node in ("n2", "n3")))
        eventually(lambda: (guard_of("n2"), guard_of("n3")) == (["silence"], ["pause"]))
        assert service.get("mode")["pause"]["why"] == "firmware day"
        service.command("clear", "n1", why="tray swapped").raise_for_status()
        service.wait_for_drain("n1", "ended")
        assert service.scheduled("n1") == ["drain", "release"]
        assert service.get(f"incidents/{incident['id']}")["resolved_at"]
        assert service.stop() == 0
        assert cleared(service.data_dir) == ["n1"]
