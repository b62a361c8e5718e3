"""`verify`: the bounds once more, sharing no numerics with the methods or the searches."""
