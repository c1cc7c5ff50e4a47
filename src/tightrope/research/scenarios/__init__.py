"""Ready-made problems, with their data. A module that has `generate` is a scenario, found by its name."""
