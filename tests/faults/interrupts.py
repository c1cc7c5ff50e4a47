"""Exceptions raised inside a call, at the points where Python can really hear a signal or run out of memory."""

import gc
import logging
import sys
import threading

SPARED = (__file__, logging.__file__)
"""An exception inside `logging` can leave a handler's lock held, and any later test's thread would wait for it."""


class Injected(BaseException):
    pass


class Interrupter:
    """Counts the starts and ends of functions in a `with` block, and raises at the one numbered `at`."""

    def __init__(self, at=-1, error=Injected, again_after=None):
        self.at, self.error, self.again_after = at, error, again_after
        self.events, self.fired = 0, 0

    def _hear(self, frame, event, argument):
        if (
            event != "c_call"
            and frame.f_code.co_filename not in SPARED
            and frame.f_code.co_name != "<genexpr>"
        ):
            self.events += 1
            if self.events == self.at:
                self.fired += 1
                if self.again_after is not None:
                    # Raising removes the hook, so another kind of hook interrupts the undoing.
                    self.at = self.events + self.again_after
                    sys.settrace(self._hear_again)
                raise self.error

    def _hear_again(self, frame, event, argument):
        self.events += 1
        if (
            self.events >= self.at
            and frame.f_code.co_filename not in SPARED
            and not frame.f_code.co_flags & 0x20
        ):
            self.fired += 1
            raise self.error

    def __enter__(self):
        # The collector would run other tests' callbacks and finalisers, where an exception reaches no caller.
        self._tracer, self._was_collecting = sys.gettrace(), gc.isenabled()
        gc.disable()
        sys.setprofile(self._hear)
        return self

    def __exit__(self, kind, error, traceback):
        sys.setprofile(None)
        sys.settrace(self._tracer)
        if self._was_collecting:
            gc.enable()
        return self.fired > 0


def is_free(policy):
    """Can another thread call it?"""
    other = threading.Thread(target=lambda: policy.rounds, daemon=True)
    other.start()
    other.join(60)
    return not other.is_alive()
