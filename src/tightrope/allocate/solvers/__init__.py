"""One round's own optimum, by whichever compiled method fits the problem."""
