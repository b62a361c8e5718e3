import numpy as np
import pytest
from scipy import stats

from avgbound_jax.tables.columns import Source, column_of, columns_of
from avgbound_jax.tables.fitting import builders as voters
from avgbound_jax.tables.fitting import pipeline
from avgbound_jax.tables.fitting.builders import is_tree
from avgbound_jax.tables.fitting.pipeline import split_order


def source(table, labels):
    return Source(
        columns=columns_of(table),
        label=column_of("label", labels),
        classes_of=lambda rows: (range(labels.max() + 1), labels),
    )


def fit(table, labels, n_spent, pool, **options):
    order = np.random.default_rng(0).permutation(len(labels))
    plan = pipeline.Plan(pool=pool, **options)
    return pipeline.fit_vote(plan, source(table, labels), order, n_spent)


class Guess:
    """Stands in for a mixed vote."""

    weights = np.ones(1)

    def probabilities(self, features):
        return np.ones((len(features), 1, 2)) / 2


def test_no_builder_is_given_a_counted_row():
    given = []

    def build(spent):
        given.append(np.sqrt(spent.frame["column 0"]))
        return voters.Average(Guess())

    vote = fit(np.arange(1000)[:, None] ** 2, np.arange(1000) % 2, None, build)
    assert len(given) > 1
    assert np.unique(np.concatenate(given)).tolist() == vote.spent.tolist()
    assert vote.certificates[0].n_rows == 1000 - len(vote.spent)


def test_a_column_is_refused_by_the_last_spent_rows_and_not_by_a_trial():
    order, labels = np.random.default_rng(0).permutation(300), np.arange(300) % 2
    codes = np.full(300, "A7", object)
    codes[order[:25]] = "12"
    vote = fit(codes[:, None], labels, None, lambda _: voters.Average(Guess()))
    assert vote.features[0].categories == ("A7", "12")
    codes[order[26:]] = "12"
    with pytest.raises(ValueError, match="'A7' under 'column 0' is not a finite number"):
        fit(codes[:, None], labels, None, lambda _: voters.Average(Guess()))


def test_a_rule_that_reads_ahead_and_goes_back_is_refused(monkeypatch):
    monkeypatch.setattr(pipeline, "rows_to_spend", lambda trial, *_, **__: trial(60) or 50)
    table, labels = np.arange(100)[:, None] ** 2, np.arange(100) % 2
    with pytest.raises(RuntimeError, match="spent cannot be counted"):
        fit(table, labels, None, lambda _: voters.Average(Guess()))


def test_the_order_serves_a_source_that_is_sorted_by_label():
    """The counted labels must be binomial. One fixed permutation gives a variance near 1."""
    n_rows, random, counts = 400, np.random.default_rng(0), []
    for _ in range(400):
        labels = np.sort(random.integers(2, size=n_rows))
        order = split_order(source(random.random((n_rows, 1)), labels), 0)
        counts.append(labels[order[-40:]].sum())
    errors = np.array(counts)
    assert errors.var() == pytest.approx(40 / 4, rel=0.4)
    assert np.mean(stats.beta.ppf(0.95, errors + 1, 40 - errors) < 0.5) < 0.1  # About 0.04.


def test_saved_trees_learn_a_parity_of_cuts_categories_and_gaps():
    rng = np.random.default_rng(0)
    size, colour = rng.choice([1, 2, 3, 4, np.nan], 600), rng.choice(["a", "b", "c"], 600)
    table = np.array([size.astype(object), colour], object).T
    labels = ((size > 2) + 2 * np.isnan(size) + (colour == "b")) % 3
    vote = fit(table, labels, 400, "trees", n_cuts=5, n_trees=3)
    assert all(is_tree(tree, len(vote.voters.pool.questions), 3) for tree in vote.voters.trees)
    assert not is_tree(vote.voters.trees[0], 2, 3)
    assert (vote.votes.outputs() == 1).all()
