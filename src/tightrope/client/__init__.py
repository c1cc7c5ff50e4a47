"""Clients for `tightrope serve`. They load no Numba.

`calls` turns arguments into a request, with `rows` for the rows in it. `attempts` says where and when to send
it, and what each answer means. None of the three does any I/O: that is left to `blocking` and its `connections`,
or to `asynchronous` and its `pool`.
"""

from tightrope.client.asynchronous import AsyncClient
from tightrope.client.blocking import Client

__all__ = ["AsyncClient", "Client"]
