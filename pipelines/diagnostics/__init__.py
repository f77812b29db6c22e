"""`recsys doctor`, and the launcher of TensorBoard."""
