from pathlib import Path

import pytest

RECORDINGS = Path(__file__).resolve().parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def recordings():
    """Public recordings. They keep their authors' licences, so they live outside the project."""
    if not RECORDINGS.is_dir():
        pytest.skip("the public recordings are not in ../shared/data")
    return RECORDINGS


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """One broker for all the tests that leave it running. Each takes its own `kafka.settings()`."""
    from tests.services.kafka import Cluster, make_certificate

    directory = tmp_path_factory.mktemp("kafka")
    with Cluster(directory, certificate=make_certificate(directory / "broker.pem")) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def nvml_library(tmp_path_factory):
    from tests.services import require
    from tests.support import nvml_stub

    require(nvml_stub.COMPILER, "a C compiler")
    return nvml_stub.build(tmp_path_factory.mktemp("nvml"))


@pytest.fixture
def gpus(nvml_library, tmp_path, monkeypatch):
    """Four stand-in GPUs, which every process that the test starts will find."""
    from tests.support import nvml_stub

    machine, variables = nvml_stub.machine(nvml_library, tmp_path, 4)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    return machine


def pytest_collection_modifyitems(items):
    """The longest files go first, so that the other workers have work for as long as those run."""
    longest = ("test_kafka_failures.py", "test_store.py", "test_simulation.py")
    items.sort(key=lambda item: item.path.name not in longest)
