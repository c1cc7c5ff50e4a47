"""What the published linear algorithms share: their model, units and assumptions."""
