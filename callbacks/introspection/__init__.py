"""Reads a Keras model: its layers, weights and graph."""
