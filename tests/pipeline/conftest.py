"""An empty store on each backend. A module starts each backend only once."""

import pytest

from tests.support.stores import BACKENDS, emptied, running_store


@pytest.fixture(scope="module", params=BACKENDS)
def shared_store(request, tmp_path_factory):
    with running_store(request.param, tmp_path_factory.mktemp("store")) as store:
        yield store


@pytest.fixture
def store(shared_store):
    return emptied(shared_store)
