"""The routes, who may call them, and the pages and metrics."""
