"""The sets that an allocation must stay in, each with its exact step."""
