"""What the live policies of both shapes share: the lock, whole-or-undone calls, and changes made by hand."""
