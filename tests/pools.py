"""Small made-up pools of voters."""

import numpy as np

import avgbound_jax as ab


def predictions(seed=0, n_rows=300, n_voters=12, n_classes=2):
    """Voters that are right on 55% to 85% of the rows, independently, and the labels."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(n_classes, size=n_rows)
    wrong = rng.random((n_rows, n_voters)) > np.linspace(0.55, 0.85, n_voters)
    shifts = rng.integers(1, n_classes, size=wrong.shape)
    return (labels[:, None] + wrong * shifts) % n_classes, labels


def votes(kind, out_of_bag=False, seed=0, n_rows=300):
    """Votes of the kind "two", "many", "soft" or "real"."""
    rng = np.random.default_rng(seed + 1)
    said, labels = predictions(seed, n_rows, n_classes=2 if kind in ("two", "real") else 6)
    heldout = rng.random(said.shape) < 0.6 if out_of_bag else None
    if kind == "real":
        return ab.real_votes(
            (2 * said - 1) * rng.uniform(0.3, 1, said.shape), labels, heldout=heldout
        )
    if kind == "soft":
        chances = 0.6 * np.eye(6)[said] + 0.4 * rng.dirichlet(np.ones(6), said.shape)
        return ab.soft_votes(chances, labels, heldout=heldout)
    return ab.hard_votes(said, labels, heldout=heldout)


KINDS = ["two", "many", "soft", "real"]
WEIGHTS = np.linspace(0, 1, 12) ** 2


def case(shared, name):
    """A benchmark case's votes, and its test votes."""
    with np.load(shared / "benchmark" / f"{name}.npz") as data:
        train = ab.hard_votes(data["predictions"], data["labels"], heldout=data.get("heldout"))
        return train, ab.hard_votes(data["test_predictions"], data["test_labels"])


def arrays(votes):
    """The same votes as the pure functions take them: (outputs, labels, n_classes)."""
    if votes.kind == "real":
        return votes.values, 2 * votes.labels.astype(int) - 1, None
    return votes.read(slice(None)), votes.labels, votes.n_classes
