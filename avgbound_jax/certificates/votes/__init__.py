"""What the voters said: checked, and read a block of rows at a time."""
