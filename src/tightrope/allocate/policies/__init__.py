"""The allocate policies for production, one file each."""
