"""What an error message alone says about how a job ended."""

import pytest

from trainwatch_core.formats.failures import error_event

TORCHRUN = "torch.distributed.elastic.multiprocessing.api.SignalException: Process 41 got signal: "


@pytest.mark.parametrize(
    ("message", "reason"),
    [(TORCHRUN + "2", "interrupted"), (TORCHRUN + "15", "terminated"), ("died with signal SIGINT", "interrupted")],
)
def test_a_signal_is_a_stop(message, reason):
    event = error_event(message)
    assert (event.kind, event.message) == ("stop", reason)


@pytest.mark.parametrize(
    ("message", "failure"),
    [
        ("torch.distributed.DistStoreError: Timed out after 901 seconds waiting for clients", "timeout"),
        ("RuntimeError: [../gloo/transport/tcp/pair.cc:525] Read error: Connection reset by peer", "lost_peer"),
    ],
)
def test_the_kind_of_a_failure(message, failure):
    assert error_event(message).failure == failure
