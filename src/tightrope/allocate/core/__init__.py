"""A round's functions and domain, and the operations through which policies see them."""
