"""The checks that every policy must pass, built in or not."""
