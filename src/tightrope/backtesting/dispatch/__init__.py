"""A dispatch backtest: replay a table, and set the result beside the yardsticks."""
