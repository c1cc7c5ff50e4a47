"""What the dashboard and the warnings know beyond the ledger. It follows from the entries, so replicas agree."""
