"""Rows, texts and ids, read in compiled code. What is not plain is left to the rules of `rows`."""
