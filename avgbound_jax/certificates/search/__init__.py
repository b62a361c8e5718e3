"""How `learn` looks for a vote. Nothing here needs to be exact: what it finds is certified anew."""
