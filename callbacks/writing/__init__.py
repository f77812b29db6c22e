"""Writes TensorBoard's files."""
