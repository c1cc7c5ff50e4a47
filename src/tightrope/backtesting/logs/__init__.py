"""A dispatch backtest on a log, by rejection replay, with the doubly robust estimate as a second opinion."""
