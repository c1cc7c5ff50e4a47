"""The one writer: requests become journal entries, which every replica follows."""
