"""Open a saved policy."""

import os

from tightrope.allocate import saving as allocate_saving
from tightrope.allocate.allocator import Allocator
from tightrope.allocate.step.engine import Engine as AllocateEngine
from tightrope.dispatch import saving as dispatch_saving
from tightrope.dispatch.dispatcher import Dispatcher
from tightrope.dispatch.engine import Engine as DispatchEngine
from tightrope.errors import InputError
from tightrope.persistence.format import Snapshot, read
from tightrope.runtime.control import opened


def load(path: str | os.PathLike[str]) -> Dispatcher | Allocator:
    """The policy that `save` wrote, ready to go on exactly where it stopped.

    A truncated, damaged or newer file is refused with the cause. Nothing in the file is run.

    Parameters
    ----------
    path
        A file that `save` wrote, in this release or an earlier one.

    Examples
    --------
    >>> import tightrope as tr
    >>> tr.Dispatcher(["small", "large"]).save("router.tightrope")
    >>> tr.load("router.tightrope").problem.actions
    ('small', 'large')
    """
    try:
        return restored(read(path))
    except InputError as error:
        raise InputError(f"cannot load {path}: {error}") from None


def restored(saved: Snapshot) -> Dispatcher | Allocator:
    engine = restored_engine(saved)
    if isinstance(engine, AllocateEngine):
        return opened(Allocator, engine)
    return opened(Dispatcher, engine)


def restored_engine(saved: Snapshot) -> DispatchEngine | AllocateEngine:
    """For reading only: nothing is compiled."""
    if saved.problem.get("kind") == "allocate":
        return allocate_saving.restore(saved)
    return dispatch_saving.restore(saved)
