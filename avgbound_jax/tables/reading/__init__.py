"""Tables as people save them, read within limits."""
