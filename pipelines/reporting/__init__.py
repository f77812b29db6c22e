"""What people read: the report, and progress in the terminal."""
