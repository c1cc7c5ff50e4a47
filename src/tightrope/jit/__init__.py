"""What every kernel is built from: the decorators, the forms of state, and a few shared routines."""
