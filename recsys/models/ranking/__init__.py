"""The ranker, its features, and the baselines that it must beat."""
