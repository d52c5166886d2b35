"""Site-specific generation: from a position to a channel."""
