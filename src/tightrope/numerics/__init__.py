"""Compiled linear algebra, roots and random numbers."""
