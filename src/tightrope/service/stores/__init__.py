"""Where journals and snapshots are kept."""
