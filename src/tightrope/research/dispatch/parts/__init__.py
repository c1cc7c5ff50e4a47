"""What several of those policies share."""
