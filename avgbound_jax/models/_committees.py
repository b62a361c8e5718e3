"""scikit-learn's AdaBoost and Voting: weighted votes of members that each saw every row."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from avgbound_jax.models._carts import Member, cart_signs, is_tree
from avgbound_jax.models._ensemble import (
    Codes,
    Ensemble,
    Sign,
    count_rows,
    inexpressible,
    validated,
)


class AdaBoost(Ensemble):
    """SAMME, whose members predict the original labels."""

    kind = "hard"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        if getattr(model, "algorithm", None) == "SAMME.R":
            raise inexpressible(model, 'algorithm="SAMME.R"')
        self.classes = model.classes_
        self.weights = model.estimator_weights_[
            : len(model.estimators_)
        ]  # Padded on an early stop.

    def outputs(self, X: Any) -> NDArray[Any]:
        X = validated(self.model, X)
        choices = (
            self.classes.searchsorted(member.predict(X)) for member in self.model.estimators_
        )
        return self.stack(choices, X.shape[0])

    def signs(self, X: Any, labels: Codes) -> Iterator[Sign]:
        if is_tree(self.model.estimators_[0]):
            trees = [Member(tree, np.arange(len(self.classes))) for tree in self.model.estimators_]
            X = validated(self.model, X, np.float32)
            yield from cart_signs(trees, X, labels, len(self.classes))


class Voting(Ensemble):
    """Members of any kind, which predict encoded labels. `member_signs` examines one of them."""

    def __init__(
        self, model: Any, member_signs: Callable[[Any, Any, Codes], Iterator[Sign]]
    ) -> None:
        super().__init__(model)
        weights = np.ones(len(model.estimators)) if model.weights is None else model.weights
        kept = [member != "drop" for _, member in model.estimators]
        self.kind, self.classes = model.voting, model.classes_
        self.weights, self._member_signs = np.asarray(weights, float)[kept], member_signs
        if (self.weights < 0).any():
            raise inexpressible(model, "negative weights")

    def outputs(self, X: Any) -> NDArray[Any]:
        method = "predict_proba" if self.kind == "soft" else "predict"
        return self.stack((getattr(m, method)(X) for m in self.model.estimators_), count_rows(X))

    def signs(self, X: Any, labels: Codes) -> Iterator[Sign]:
        for member in self.model.estimators_:
            yield from self._member_signs(member, X, labels)


class Tree(Ensemble):
    """A decision tree, as a vote of one."""

    kind = "soft"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        if model.n_outputs_ != 1:
            raise inexpressible(model, "several outputs")
        self.classes, self.weights = model.classes_, np.ones(1)

    def outputs(self, X: Any) -> NDArray[Any]:
        return self.model.predict_proba(X)[:, None]

    def signs(self, X: Any, labels: Codes) -> Iterator[Sign]:
        tree = Member(self.model, np.arange(len(self.classes)))
        return cart_signs([tree], validated(self.model, X, np.float32), labels, len(self.classes))
