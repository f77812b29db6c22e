"""The commands: each parses, delegates and prints."""
