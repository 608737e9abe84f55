import contextlib

import pytest
from hypothesis import HealthCheck, settings

from watching import Watcher

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def log(tmp_path):
    return tmp_path / "run.jsonl"


@pytest.fixture
def follow():
    """Opens a `Watcher` that is closed after the test."""
    with contextlib.ExitStack() as stack:
        yield lambda *sources, **options: stack.enter_context(Watcher(*sources, **options))
