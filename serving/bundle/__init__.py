"""The stored model: its manifest, SavedModel, index and users."""
