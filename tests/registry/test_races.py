import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from daybreak.registry import decisions
from daybreak.registry.pointer import Event
from daybreak.registry.store import Registry
from daybreak.storage.uris import locate
from tests.registry.stores import minio_bucket


@pytest.fixture(params=["folder", "moto", pytest.param("minio", marks=pytest.mark.full)])
def race(request, tmp_path):
    """The registry's root, the number of promoters, and the number of rounds."""
    if request.param == "minio":
        with minio_bucket(tmp_path) as bucket:
            yield bucket, 16, 50
    else:
        yield locate(tmp_path) if request.param == "folder" else request.getfixturevalue("bucket"), 4, 3


def together(root, promoters, rounds, act):
    """Each promoter's results, round by round. `act` is given a barrier, to wait at until all are ready."""
    barrier = threading.Barrier(promoters, timeout=300)

    def promoter(index):
        registry = Registry(root)
        try:
            return [act(registry, f"2026-03-01-{turn}-{index}", barrier) for turn in range(rounds)]
        except Exception:
            barrier.abort()
            raise

    with ThreadPoolExecutor(promoters) as pool:
        return list(zip(*pool.map(promoter, range(promoters)), strict=True))


def test_of_promoters_judged_against_one_champion_exactly_one_wins(race):
    def act(registry, version, barrier):
        barrier.wait()
        judged_under = registry.pointer()
        barrier.wait()
        return version if decisions.promote(registry, version, judged_under) else None

    winners = [list(filter(None, results)) for results in together(*race, act)]

    assert [[event.version] for event in Registry(race[0]).pointer().history] == winners
    assert len(winners) == race[2]


def test_promoters_that_insist_lose_no_update(race):
    def act(registry, version, barrier):
        barrier.wait()
        registry.change(lambda seen: Event(action="promote", version=version, reason=seen.champion or ""))
        return version

    made = [version for results in together(*race, act) for version in results]
    history = Registry(race[0]).pointer().history

    assert sorted(event.version for event in history) == sorted(made)
    assert [event.reason for event in history[1:]] == [event.version for event in history[:-1]]
