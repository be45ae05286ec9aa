import pytest


@pytest.fixture(scope="package")
def frame(cluster):
    from tests.spark_ml.models import frame_of

    yield (rows := frame_of(cluster.session))
    rows.unpersist()


@pytest.fixture
def here():
    from daybreak.distributed.launcher import ranks_in_this_process

    with ranks_in_this_process():
        yield
