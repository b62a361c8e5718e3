"""`verify`: the bounds once more, sharing no numerics with `proofs` or `search`."""
