"""Models of each action's reward and late usage."""
