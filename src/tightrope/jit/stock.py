"""Fills the cache ahead of time, for every level of processor. Here a fault of the cache is an error."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from tightrope.errors import InputError
from tightrope.jit import cache, shelter
from tightrope.jit.kernels import Variant
from tightrope.jit.numba_internals.compiler import is_switched_on
from tightrope.jit.numba_internals.processors import LEVELS


def folder() -> Path:
    if not is_switched_on():
        raise InputError("nothing can be compiled while NUMBA_DISABLE_JIT is set")
    try:
        return cache.folder().absolute()
    except RuntimeError:
        raise InputError("there is no home folder for the cache: set TIGHTROPE_CACHE") from None


def levels() -> list[str]:
    return list(LEVELS)


def missing_files(variant: Variant) -> dict[str, Path]:
    """By level. A damaged file is missing."""
    if (name := variant.name_in_cache()) is None:
        raise _unfit(variant)
    paths = {level: cache.entry_path(name, level) for level in LEVELS}
    return {level: path for level, path in paths.items() if cache.load_entry(path) is None}


def add(variant: Variant, paths: dict[str, Path]) -> None:
    """Compile the variant into its `missing_files`."""
    with _writing():
        # Find out now, and not after a minute's work.
        folder().mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder()).close()
    shelter.run(partial(_compile, variant, paths))


def _compile(variant: Variant, paths: dict[str, Path]) -> None:
    entry = variant.optimised()
    if not entry.can_be_stored:
        raise _unfit(variant)
    for level, path in paths.items():
        code = entry.machine_code(level, cache.fetch_unit)
        with _writing():
            cache.store_entry(path, code)


def _unfit(variant: Variant) -> InputError:
    return InputError(
        f"{variant.function.__qualname__} has code that only this process can use, so it cannot be cached"
    )


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"cannot write the cache in {folder()}: {error.strerror}; TIGHTROPE_CACHE names another folder"
        ) from None
