"""An allocator for a CVXPY problem. The policies and the ledger are the usual ones; a solver takes the steps."""
