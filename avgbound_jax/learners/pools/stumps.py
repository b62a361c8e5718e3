"""Pools of decision stumps as plain data, placed without the rows that will be certified."""

import dataclasses
import itertools
import numbers
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from avgbound_jax._arrays import as_numbers, as_texts, column_names, split, text_of
from avgbound_jax._types import Floats, Integers, Mask


class Question(NamedTuple):
    """A test of one column: "above" a cut, "equals" a category, or "missing"."""

    column: int
    test: str
    value: float | str | None = None


@dataclass(frozen=True)
class StumpPool:
    """Voters that each ask one yes-or-no question of a row; see `stump_pool`.

    A missing value (NaN, None, NA or empty text) answers no to every question but "is it
    missing?". A category that the pool does not know answers no to all of them.

    Attributes:
        questions: the tests.
        n_columns: the width of the table.
        names: its column names, by which a DataFrame is read; None reads by position.
        yes_rates: for each class, how often each question got a yes on the rows set aside.
        max_voters: the size above which a pool for three or more classes is thinned.
    """

    questions: tuple[Question, ...] = dataclasses.field(repr=False)
    n_columns: int
    names: tuple[str, ...] | None = None
    yes_rates: dict[str, list[float]] = dataclasses.field(default_factory=dict, repr=False)
    max_voters: int = 2000

    def outputs(self, table: Any) -> NDArray[np.int8]:
        """(m, M) outputs of ±1: each question, then its negation; last, the constants -1 and 1."""
        return self.predictions(table, np.array([-1, 1], np.int8))

    def predictions(self, table: Any, classes: ArrayLike) -> NDArray[Any]:
        """(m, M) labels from `classes`, for `hard_votes`. Keep the order of `classes` fixed.

        A voter says one class for yes and another for no, and each class has a constant voter.
        Every question serves every ordered pair of classes if that fits in `max_voters`. If not,
        each pair gets an equal number of voters, at least one: on the columns that best told
        the two apart on the rows set aside or, failing labels, spread evenly over the questions.

        Returns:
            Each voter's class on each row of `table`.
        """
        return np.asarray(classes)[self.class_indices(table, classes)]

    def class_indices(self, table: Any, classes: ArrayLike) -> NDArray[np.integer]:
        """`predictions` as positions in `classes`, which take far less memory than text."""
        asked, yes, no = self._voters(classes).T
        small = np.min_scalar_type(-len(np.asarray(classes)))
        return np.where(self.answers(table)[:, asked], yes.astype(small), no.astype(small))

    def rules(self, classes: ArrayLike = (-1, 1)) -> list[str]:
        """Each voter in words, in the order of `predictions`."""
        return self._rules(classes, [self._words(question) for question in self.questions])

    def _rules(self, classes: ArrayLike, questions: list[str]) -> list[str]:
        labels = np.asarray(classes).tolist()
        return [
            f"always {labels[yes]}"
            if yes == no
            else f"{labels[yes]} if {questions[asked]} else {labels[no]}"
            for asked, yes, no in self._voters(classes)
        ]

    def answers(self, table: Any) -> Mask:
        """(m, questions) booleans, True for yes."""
        found = split(table, self.names, self.n_columns)
        answers = []
        for column, group in itertools.groupby(self.questions, lambda question: question.column):
            answers += self._ask(list(group), found[column])
        return np.stack(answers, axis=1)

    def to_dict(self) -> dict[str, Any]:
        """The pool as lists, numbers and text, for `json.dump`."""
        return dataclasses.asdict(self) | {"questions": [list(q) for q in self.questions]}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """The inverse of `to_dict`."""
        try:
            return cls(
                tuple(Question(*question) for question in data["questions"]),
                int(data["n_columns"]),
                None if data["names"] is None else tuple(map(str, data["names"])),
                {label: list(map(float, rates)) for label, rates in data["yes_rates"].items()},
                int(data["max_voters"]),
            )
        except (AttributeError, KeyError, TypeError) as error:
            raise ValueError(f"not a stump pool: {type(error).__name__}: {error}") from error

    def __post_init__(self) -> None:
        kinds: dict[str, Any] = {"above": int | float, "equals": str, "missing": type(None)}
        if not self.questions:
            raise ValueError("no column has two different values, so there is no stump to make")
        for column, test, value in self.questions:
            known = isinstance(column, int) and 0 <= column < self.n_columns
            if not (known and isinstance(value, kinds.get(test, ()))):
                raise ValueError(f"not a question about this table: {(column, test, value)}")
        if self.names is not None and len(self.names) != self.n_columns:
            raise ValueError(f"names must name {self.n_columns} columns, got {len(self.names)}")
        if any(len(rates) != len(self.questions) for rates in self.yes_rates.values()):
            raise ValueError("yes_rates must have one entry a question")

    def _ask(self, questions: list[Question], column: Any) -> list[Mask]:
        """The answers to one column's questions."""
        if all(question.test != "above" for question in questions):
            texts = as_texts(column)
            return [texts == (question.value or "") for question in questions]
        try:
            numbers = as_numbers(column)
        except ValueError as error:
            name = self._name(questions[0].column)
            raise ValueError(
                f"{name} must hold numbers or missing values ({error}); "
                "correct it, or build the pool with it listed in `categorical`"
            ) from error
        cuts = [question.value for question in questions]
        return [np.isnan(numbers) if cut is None else numbers > float(cut) for cut in cuts]

    def _voters(self, classes: ArrayLike) -> Integers:
        """(M, 3): each voter's question, and the positions of its classes for yes and for no."""
        labels = as_texts(classes).tolist() if np.ndim(classes) == 1 else []
        if len(set(labels)) != len(labels) or len(labels) < 2:
            raise ValueError(f"classes must list two or more distinct labels, got {classes!r:.60}")
        pairs = list(itertools.combinations(range(len(labels)), 2))
        n_questions = len(self.questions)
        quota = max(1, (self.max_voters - len(labels)) // len(pairs))
        voters = []
        for turn, (a, b) in enumerate(pairs):
            if len(labels) == 2 or quota >= 2 * n_questions:
                chosen = np.arange(2 * n_questions)
            elif labels[a] in self.yes_rates and labels[b] in self.yes_rates:
                chosen = self._best_first(labels[a], labels[b])[:quota]
            else:
                chosen = (turn + np.arange(quota) * 2 * n_questions // quota) % (2 * n_questions)
            voters += [(i // 2, a, b) if i % 2 else (i // 2, b, a) for i in chosen]
        return np.array(voters + [(0, c, c) for c in range(len(labels))])

    def _best_first(self, a: str, b: str) -> Integers:
        """Signed questions by how well they tell `b` from `a`, the columns taking turns."""
        gap = np.subtract(self.yes_rates[b], self.yes_rates[a])
        order = np.argsort(np.stack([-gap, gap], axis=1).ravel(), kind="stable")
        turns = [itertools.count() for _ in range(self.n_columns)]
        ranks = [next(turns[self.questions[i // 2].column]) for i in order]
        return order[np.argsort(ranks, kind="stable")]

    def _name(self, column: int) -> str:
        return f"column {column}" if self.names is None else self.names[column]

    def _words(self, question: Question) -> str:
        forms = {"above": "{} > {:g}", "equals": "{} = {!r}", "missing": "{} is missing"}
        return forms[question.test].format(self._name(question.column), question.value)


def stump_pool(
    table: Any,
    *,
    labels: ArrayLike | None = None,
    n_cuts: int = 10,
    categorical: Collection[str | int] = (),
    max_categories: int = 32,
    max_voters: int = 2000,
) -> StumpPool:
    """Stumps placed on rows set aside. A certificate on those same rows is void.

    A column whose values all read as numbers is cut near its quantiles, midway between two
    values. Any other gets a question for each category. One with gaps also gets "is it missing?".

    Args:
        table: (rows, columns) array or DataFrame, of rows that will not be certified.
        labels: their labels, which choose the voters of a pool that `max_voters` thins.
        n_cuts: the most cuts a column.
        categorical: names or positions of columns to read as categories though they hold numbers.
            A DataFrame's category columns always are.
        max_categories: how many of a column's commonest categories get a question.
        max_voters: the size above which a pool for three or more classes is thinned.

    Returns:
        The pool, whose `outputs` and `predictions` give its votes on any rows.

    >>> pool = stump_pool([[1.0, "red"], [2.0, "red"], [4.0, "blue"]])
    >>> pool.rules()[::2]
    ['1 if column 0 > 1.5 else -1', '1 if column 0 > 3 else -1', "1 if column 1 = 'red' else -1", \
'always -1']
    >>> pool.outputs([[2.5, "green"]])
    array([[ 1, -1, -1,  1, -1,  1, -1,  1]], dtype=int8)
    """
    _require_counts(n_cuts=n_cuts, max_categories=max_categories, max_voters=max_voters)
    names, found = column_names(table), split(table)
    forced = _positions(categorical, names, len(found))
    questions = []
    for index, column in enumerate(found):
        values = None if index in forced else _numbers_or_none(column)
        if values is None:
            questions += _category_questions(index, as_texts(column), max_categories)
        else:
            questions += _number_questions(index, values, n_cuts)
    pool = StumpPool(tuple(questions), len(found), names, max_voters=int(max_voters))
    if labels is None:
        return pool
    return dataclasses.replace(pool, yes_rates=_yes_rates(pool.answers(table), labels))


def stump_pool_from_ranges(
    ranges: Sequence[Any] | Mapping[str, Any], *, n_cuts: int = 10, max_voters: int = 2000
) -> StumpPool:
    """Stumps placed on what is known in advance, so that every row can be certified.

    Args:
        ranges: an entry a column, in order or by name. A tuple (low, high) gets `n_cuts` evenly
            spaced cuts. A list or set gets a question a category, None standing for "missing".
        n_cuts: the number of cuts in a range.
        max_voters: the size above which a pool for three or more classes is thinned.

    Returns:
        The pool, whose `outputs` and `predictions` give its votes on any rows.

    >>> stump_pool_from_ranges({"age": (0, 90), "smokes": ["yes"]}, n_cuts=2).rules()[:6:2]
    ['1 if age > 30 else -1', '1 if age > 60 else -1', "1 if smokes = 'yes' else -1"]
    """
    _require_counts(n_cuts=n_cuts, max_voters=max_voters)
    named = isinstance(ranges, Mapping)
    entries = ranges.items() if isinstance(ranges, Mapping) else enumerate(ranges)
    questions = []
    for index, (name, entry) in enumerate(entries):
        if isinstance(entry, list | set | frozenset) and entry:
            questions += [_category(index, c) for c in sorted(set(map(text_of, entry)))]
        elif _is_range(entry):
            cuts = np.linspace(entry[0], entry[1], n_cuts + 2)[1:-1]
            questions += [Question(index, "above", cut) for cut in cuts.tolist()]
        else:
            raise ValueError(
                f"ranges[{name!r}] must be a tuple (low, high) of finite numbers with low < high, "
                f"or a list of categories, got {entry!r:.60}"
            )
    names = tuple(map(str, ranges)) if named else None
    return StumpPool(tuple(questions), len(ranges), names, max_voters=int(max_voters))


def _numbers_or_none(column: Any) -> Floats | None:
    if str(getattr(column, "dtype", "")) == "category":
        return None
    try:
        return as_numbers(column)
    except ValueError:
        return None


def _number_questions(index: int, values: Floats, n_cuts: int) -> list[Question]:
    finite = values[np.isfinite(values)]
    distinct = np.unique(finite)
    cuts = distinct[:-1] / 2 + distinct[1:] / 2
    if len(cuts) > n_cuts:
        quantiles = np.quantile(finite, np.linspace(0, 1, n_cuts + 2)[1:-1], method="lower")
        cuts = np.unique(cuts[np.minimum(np.searchsorted(distinct, quantiles), len(cuts) - 1)])
    questions = [Question(index, "above", cut) for cut in cuts.tolist()]
    return questions + [Question(index, "missing")] * bool(np.isnan(values).any())


def _category_questions(index: int, texts: NDArray[np.str_], limit: int) -> list[Question]:
    found, counts = np.unique(texts, return_counts=True)
    commonest = found[np.argsort(-counts, kind="stable")].tolist()
    if len(commonest) <= 2:  # The last question would only negate the first.
        return [_category(index, category) for category in commonest[:-1]]
    kept = [category for category in commonest if category][:limit] + [""] * ("" in commonest)
    return [_category(index, category) for category in kept]


def _category(index: int, category: str) -> Question:
    return Question(index, "equals", category) if category else Question(index, "missing")


def _yes_rates(answers: Mask, labels: ArrayLike) -> dict[str, list[float]]:
    if np.shape(labels) != answers.shape[:1]:
        raise ValueError(f"labels must have shape ({len(answers)},), got {np.shape(labels)}")
    texts = as_texts(labels)
    return {c: answers[texts == c].mean(0).round(4).tolist() for c in np.unique(texts).tolist()}


def _positions(chosen: Collection[str | int], names: Sequence[str] | None, width: int) -> set[int]:
    """The positions of columns given by name or by position."""
    known: dict[str | int, int] = {index: index for index in range(width)}
    known |= {name: index for index, name in enumerate(names or ())}
    chosen = [chosen] if isinstance(chosen, str) else chosen
    if unknown := [column for column in chosen if column not in known]:
        raise ValueError(f"categorical names columns that the table lacks: {unknown}")
    return {known[column] for column in chosen}


def _is_range(entry: Any) -> bool:
    pair = isinstance(entry, tuple) and len(entry) == 2
    real = pair and all(isinstance(end, numbers.Real) for end in entry)
    return real and -np.inf < entry[0] < entry[1] < np.inf


def _require_counts(**counts: Any) -> None:
    for name, value in counts.items():
        if not isinstance(value, int | np.integer) or value < 1:
            raise ValueError(f"{name} must be a whole number of 1 or more, got {value!r}")
