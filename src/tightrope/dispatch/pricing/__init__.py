"""What `auto` adds to a learner's estimates: exploration, and the prices of the accounts."""
