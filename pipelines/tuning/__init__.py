"""The search of `recsys tune`."""
