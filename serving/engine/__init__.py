"""From requests to recommendations."""
