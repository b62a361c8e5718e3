"""What the study measures on the host: a forest, picked rows, `compare`, and parts of `learn`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.ensemble import RandomForestClassifier

import avgbound_jax as ab
from avgbound_jax import compression
from study_trial import Table, n_held, split, stumps

NOT_LITERATURE = ("certify", "margin", "averaging", "exact_averaging")


@jax.jit
def prepared(key: jax.Array, table: Table) -> tuple[Any, ...]:
    """The split that `stump_trial` makes of this key, and its stumps on the sample and the test."""
    aside, sample, test = split(key, table)
    return aside, sample, test, stumps(aside, sample), stumps(aside, test)


def host_trial(
    key: jax.Array, table: Table, keys: jax.Array, weights: dict[tuple, np.ndarray]
) -> dict[tuple, dict[str, float]]:
    """More results for one split. `weights` holds each stump method's votes, a row for each key."""
    *parts, sample, test = jax.device_get(prepared(key, table))
    votes, seed = ab.hard_votes(*sample), int((keys == key).argmax())
    results = {
        name: {"literature": literature(ab.compare(votes, q[seed]))} for name, q in weights.items()
    }
    for method in ("averaging", "drawn"):
        cert = ab.learn(jax.random.fold_in(key, 2), votes, method=method)
        found = {"certificate": cert.bound, "test_error": ab.hard_votes(*test).error(cert.weights)}
        results["branches", method, votes.n_rows, 0] = found
    results["methods", "random forest", n_held(*parts[:2]), 0] = forest(key, *parts)
    results["methods", "AdaBoost on its picks", votes.n_rows, 0] = picked(key, sample, test)
    return results


def picked(key: jax.Array, sample: Any, test: Any) -> dict[str, float]:
    """100 rounds of AdaBoost on the rows that it picks, averaged with its earlier votes."""

    def init(key: jax.Array, picks: compression.Picks, setting: jax.Array) -> jax.Array:
        return jnp.zeros(picks.inputs.shape[1])

    def update(key: jax.Array, weights: jax.Array, picks: compression.Picks) -> jax.Array:
        outputs = jnp.where(picks.mask[:, None], picks.inputs, 1)
        return 0.8 * weights + ab.adaboost(outputs, 2 * picks.labels - 1, mask=picks.mask).weights

    def apply(weights: jax.Array, outputs: jax.Array) -> jax.Array:
        return (outputs @ weights)[:, None] * jnp.array([-1, 1])

    learner = compression.Learner(init, update, apply)
    found = compression.pick(jax.random.fold_in(key, 4), learner, sample[0], sample[1] > 0)
    classes = compression.predict(learner, found.params, test[0])
    return {"certificate": float(found.bound), "test_error": np.mean(classes != (test[1] > 0))}


def forest(key: jax.Array, aside: Table, sample: Table, test: Table) -> dict[str, float]:
    """A uniform vote of trees grown on other rows, so its certificate is a hold-out."""
    held = n_held(aside, sample)
    features = np.concatenate([np.c_[part.flags, part.numbers] for part in (aside, sample)])
    labels = np.r_[aside.labels, sample.labels]
    model = RandomForestClassifier(random_state=int(jax.random.bits(jax.random.fold_in(key, 3))))
    model.fit(features[:-held], labels[:-held])

    def voting(features: np.ndarray, labels: np.ndarray) -> ab.Votes:
        said = np.stack([tree.predict(features).astype(int) for tree in model], axis=1)
        return ab.hard_votes(model.classes_[said], labels)

    votes = voting(features[-held:], labels[-held:])
    rows, bound = ab.compare(votes, np.ones(votes.n_voters)), ab.certify(votes).bound
    return {
        "test_error": voting(np.c_[test.flags, test.numbers], test.labels).error(),
        "kl": 0.0,
        "theorem_1": rows["margin"].bound,
        "equation_23": rows["averaging"].bound,
        "exact": rows["exact_averaging"].bound,
        "literature": literature(rows),
        "certificate": bound,
        "holdout": bound,
    }


def literature(rows: Any) -> float:
    """The lowest published bound, with no price for choosing it, which flatters them."""
    return min(r.bound for r in rows if r.scope == "vote" and r.name not in NOT_LITERATURE)
