"""The signals that ask a run to save and stop, and output that cannot keep it from doing so."""

import contextlib
import os
import select
import signal
from collections.abc import Iterator

NAMES = "SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2", "SIGXCPU"
SIGNALS = [getattr(signal, name) for name in NAMES if hasattr(signal, name)]  # Windows has only the first two.


def say(text: str, stream: int = 1) -> None:
    """Like print, but output that is closed, full or not being read holds nothing up."""
    with contextlib.suppress(OSError):
        _, writable, _ = select.select([], [stream], [], 1)
        if writable:
            os.write(stream, os.fsencode(text + "\n"))


@contextlib.contextmanager
def own_handlers() -> Iterator[None]:
    """Ctrl-C quits at once until the first update, as there is nothing to save. The caller's handlers come back."""
    before = {number: signal.getsignal(number) or signal.SIG_DFL for number in SIGNALS}
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class StopRequest:
    """Once it listens, `signal` is the number of the first signal to arrive, and until then 0."""

    def __init__(self) -> None:
        self.signal = 0

    def listen(self) -> None:
        for number in SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, self.hear)

    def hear(self, number: int, _: object) -> None:
        self.signal = self.signal or number
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        say("\nSaving after this update. Ctrl-C quits at once.", 2)
