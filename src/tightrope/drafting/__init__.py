"""Draft a problem file from a table. Names propose, values confirm, and each guess gets a comment."""
