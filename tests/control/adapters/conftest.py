import pytest

from tests.services.kubernetes import KubernetesCluster
from tests.services.slurm import slurm_cluster
from tests.support.receiver import Receiver


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


@pytest.fixture(scope="module")
def _slurm():
    with slurm_cluster() as cluster:
        yield cluster


@pytest.fixture
def slurm(_slurm):
    yield _slurm
    _slurm.reset()


@pytest.fixture(scope="module")
def _kubernetes(tmp_path_factory):
    with KubernetesCluster(tmp_path_factory.mktemp("kubernetes")) as cluster:
        yield cluster
        cluster.http.close()


@pytest.fixture
def kubernetes(_kubernetes):
    for name in ("n1", "n2", "n3"):
        _kubernetes.add_node(name)
    yield _kubernetes
    _kubernetes.reset()
