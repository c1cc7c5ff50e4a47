"""The limits on the arguments that size a scenario."""

from tightrope.errors import InputError
from tightrope.memory import require_memory
from tightrope.problem import checks

MOST_CELLS = 100_000_000


def check_size(rounds: int, cells_each: int, *, least: int = 1, most: int = 1_000, **size: int) -> None:
    """`size` has the one argument that counts things, each of which brings `cells_each` numbers a round."""
    ((name, count),) = size.items()
    cells = (
        checks.whole("rounds", rounds, least=1)
        * checks.whole(name, count, least=least, most=most)
        * cells_each
    )
    if cells > MOST_CELLS:
        raise InputError(f"rounds and {name} make a table of {cells:,} numbers; the most is {MOST_CELLS:,}")
    # The numbers are drawn, and then copied into columns.
    require_memory(16 * cells, f"simulating {rounds:,} rounds with {name} = {count:,}", "use fewer of either")
