"""A released format's fixture stands for the files that users hold, so it never changes."""

from hashlib import sha256
from pathlib import Path

import pytest

RELEASED = {
    "persistence/policies-1.zip": "1352397682b141d4ff6a42b3e457765b11470af65d44615fd9a9489e4a93141a",
    "persistence/policies-2.zip": "bbc3e6858ee3ab51ccd77ad6a2abc0abf6aeb991f41d805f736ea090328de579",
    "service/store-1.db.gz": "e95d4a9989caef220b4617e738fd91dbefa51c416a9e3f12ff6c6f86dbcbea77",
    "service/store-2.db.gz": "a530b5f4deddcb12484327031101c5508c957e0272165a95f5a874353efe514c",
}


@pytest.mark.parametrize("name", RELEASED)
def test_it_has_not_been_rewritten(name):
    assert sha256((Path(__file__).parent / name).read_bytes()).hexdigest() == RELEASED[name]
