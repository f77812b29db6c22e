"""The candidate sources, which propose items for the ranker to order."""
