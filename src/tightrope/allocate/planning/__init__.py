"""The two rules of `auto`, and how they set prices."""
