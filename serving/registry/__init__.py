"""The store of published versions, and the gate before it."""
