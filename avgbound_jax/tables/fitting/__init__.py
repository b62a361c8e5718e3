"""From a raw table to a certified vote: split the rows, build the voters, and certify them."""
