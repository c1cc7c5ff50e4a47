"""The dispatch policies for production, one file each."""
