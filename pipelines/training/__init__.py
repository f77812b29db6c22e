"""The stages of `recsys train`, and the run's folder."""
