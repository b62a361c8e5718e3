"""Checks that turn a caller's arguments, labels and frames into float64 and integer arrays."""

import collections
import functools
import sys
import unicodedata
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from avgbound_jax._text import numeral
from avgbound_jax._types import Floats, Integers, Mask

_BLOCK_ENTRIES = 2**18  # As float64, a block stays in a core's cache.


def blocks(n_rows: int, width: int) -> Iterator[slice]:
    """Slices that cover the rows, each small enough to copy."""
    step = max(_BLOCK_ENTRIES // width, 1)
    return (slice(start, start + step) for start in range(0, n_rows, step))


def require_concrete(value: Any) -> None:
    """Refuses traced input. Without JAX loaded there can be none."""
    jax = sys.modules.get("jax")
    if jax and any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
        raise TypeError(
            "this function checks its input on the host, and cannot run under jit, vmap or sweep. "
            "There, use certified_bound for certify, learn_vote for learn, vote_error for "
            "Votes.error and predict for majority_vote, all on plain arrays in place of Votes; "
            "or call it in a Python loop, or with sweep(..., host=True)"
        )


def array(name: str, value: Any) -> NDArray[Any]:
    """`value` as an array, without copying one, and without turning a stray number into text."""
    if np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries: fill them in, or drop their rows")
    try:
        result = np.asarray(value)
    except TypeError:
        require_concrete(value)
        raise
    except ValueError as error:
        raise ValueError(f"{name} must be rectangular, but its rows differ in length") from error
    if result.dtype.kind in "US" and isinstance(value, list | tuple):
        return np.asarray(value, dtype=object)
    return result


def numbers(name: str, value: Any) -> NDArray[Any]:
    """An array of real numbers, in its own dtype where it has one."""
    result = array(name, value)
    if result.dtype.kind in "biuf":
        return result
    if result.dtype.kind not in "OV" or any(isinstance(item, str) for item in result.flat):
        raise TypeError(f"{name} must hold real numbers, got {result.dtype} values")
    try:
        return result.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold real numbers: {error}") from error


def distribution(name: str, value: ArrayLike, n_voters: int) -> Floats:
    """One non-negative number a voter, scaled to sum to 1."""
    masses = numbers(name, value).astype(np.float64)
    if masses.shape != (n_voters,):
        raise ValueError(
            f"{name} must have one entry a voter, shape ({n_voters},), got {masses.shape}; "
            "rows go on the first axis of the votes and voters on the second"
        )
    for bad, cause in ((~np.isfinite(masses), "NaN or infinite"), (masses < 0, "negative")):
        if bad.any():
            voter = bad.argmax()
            raise ValueError(f"{name} must not be {cause}: voter {voter} has {masses[voter]}")
    if not masses.any():
        raise ValueError(f"{name} must not be all zero")
    masses = np.ldexp(masses, -np.frexp(masses.max())[1])  # Exact, and the sum cannot overflow.
    return masses / masses.sum()


def prior(value: ArrayLike | None, n_voters: int) -> Floats:
    """The prior, with masses too small to compute with raised to 1e-200, which changes no sum."""
    masses = distribution("prior", np.ones(n_voters) if value is None else value, n_voters)
    return np.where(masses > 0, masses.clip(1e-200), 0)


def weights(value: ArrayLike, prior: Floats) -> Floats:
    """A distribution that keeps to the prior's support."""
    result = distribution("weights", value, len(prior))
    outside = (result > 0) & (prior == 0)
    if outside.any():
        raise ValueError(
            f"voter {outside.argmax()} has weight where the prior has none: "
            "choose, before seeing the rows, a prior that covers every voter you may use"
        )
    return result


def fraction(name: str, value: Any) -> float:
    """A number strictly between 0 and 1, such as δ, large enough to be divided further."""
    number = numbers(name, value)
    if number.ndim or not 0 < number < 1:
        raise ValueError(f"{name} must be one number strictly between 0 and 1, got {value}")
    if number < 1e-100:
        raise ValueError(f"{name} must be at least 1e-100, got {value}")
    return float(number)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, got {value!r:.60}")
    return bool(value)


Names = tuple[Any, ...] | None


def voter_names(table: Any) -> Names:
    return tuple(table.columns) if hasattr(table, "iloc") and table.ndim == 2 else None


def same_rows(name: str, value: Any, table_name: str, table: Any) -> Any:
    """`value`, unless it has the index of `table` in another order, which could mean either."""
    indexed = hasattr(table, "iloc") and hasattr(value, "iloc") and len(table) == len(value)
    if indexed and not table.index.equals(value.index) and table.index.isin(value.index).all():
        raise ValueError(
            f"{table_name} and {name} have the same index in different orders: pass "
            f"{name}.loc[{table_name}.index] to match them by index, or {name}.to_numpy() to "
            "match them by position"
        )
    return value


def by_voter(name: str, value: Any, names: Names) -> Any:
    """A Series, or a DataFrame with a column a voter, in the order of the voters' `names`."""
    if not hasattr(value, "iloc"):
        return value
    given = tuple(value.axes[-1])
    positions = tuple(range(len(given)))
    if given == names or (given == positions and set(given) != set(names or ())):
        return value
    wanted = names if names is not None and set(given) == set(names) else positions
    if set(given) == set(wanted) and len(set(given)) == len(given) == len(wanted):
        return value.loc[list(wanted)] if value.ndim == 1 else value.loc[:, list(wanted)]
    remedy = f"pass {name}.to_numpy() to match them by position"
    if names is not None:
        odd = next((x for x in (*given, *names) if (x in given) != (x in names)), "a repeated name")
        raise ValueError(f"{name} and the votes name different voters, such as {odd!r}: {remedy}")
    warnings.warn(
        f"{name} names its voters and the votes do not, so their order cannot be checked: "
        f"make the votes from a DataFrame, or {remedy}",
        stacklevel=3,
    )
    return value


def distinct(name: str, values: NDArray[Any]) -> set[Any]:
    """The values that occur, as Python objects. Missing ones are refused."""
    found: set[Any] = set()
    # A block of narrow integers may be longer, since nothing widens it.
    for rows in blocks(len(values), values[:1].size // (4 if values.itemsize == 1 else 1) + 1):
        block = values[rows]
        if block.dtype.kind in "biu" and _all_among(block, found):
            continue
        new = set((block if block.dtype == object else np.unique(block)).ravel().tolist()) - found
        for value in new:
            if is_missing(value):
                raise ValueError(
                    f"{name} must not hold missing, NaN or infinite values, got {value}"
                )
        found |= {value.item() if isinstance(value, np.generic) else value for value in new}
    return found


def in_order(classes: set[Any]) -> tuple[Any, ...]:
    """Numbers by value, and then everything else as text."""
    numbers = {value for value in classes if isinstance(value, int | float)}
    others = sorted(classes - numbers, key=lambda value: (str(value), repr(value)))
    return (*sorted(numbers), *others)


def encode(values: NDArray[Any], classes: tuple[Any, ...]) -> NDArray[Any]:
    """The place of each value among `classes`, in the narrowest unsigned type."""
    dtype = np.min_scalar_type(len(classes))
    if values.dtype.kind in "biu" and all(isinstance(value, int) for value in classes):
        if classes == tuple(range(len(classes))):
            same_size = values.dtype.kind != "b" and values.itemsize == dtype.itemsize == 1
            return values.view(dtype) if same_size else values.astype(dtype, copy=False)
        if len(classes) == 2:
            return (values == classes[1]).view(np.uint8)
    place = {value: index for index, value in enumerate(classes)}
    if values.dtype == object:
        return np.fromiter(map(place.__getitem__, values.flat), dtype).reshape(values.shape)
    present = np.unique(values)
    places = np.array([place[value] for value in present.tolist()], dtype)
    return places[present.searchsorted(values)]


def examples(classes: set[Any]) -> str:
    """A few classes for an error message, quoted so that "1" and 1 differ."""
    return ", ".join(map(repr, in_order(classes)[:4])) + ", ..." * (len(classes) > 4)


def loosely(value: Any) -> Any:
    """What a value has in common with its other types and spellings.

    >>> len({loosely(x) for x in (1800, "1800.0", " $1,800.", b"1.8e3")})
    1
    """
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    text = "".join(unicodedata.normalize("NFKC", text).casefold().replace("−", "-").split())
    text = text.rstrip(".").strip("\"'`*$()\u200b\ufeff")
    try:
        number = float(numeral(text, ".") or "")
    except ValueError:
        return text
    # Six digits survive float32. A whole number keeps all of them.
    return text if abs(number) > 2**53 else number if number.is_integer() else f"{number:.6g}"


def spread_rows(n_rows: int, n_entries: int) -> slice:
    """Evenly spaced rows, enough to show a fault in how a voter's answers are written."""
    return slice(None, None, 1 + max(n_rows // 2000, n_entries // 2**19))


def check_spelling(said: NDArray[Any], true: NDArray[Any], voters: Integers, remedy: str) -> None:
    """Refuses a voter whose misspelled answers outnumber its right ones, or its other wrong ones.

    Fewer give a warning, as do two spellings that are each right somewhere. The arrays have an
    entry for each answer: its value, the true one, and the voter that gave it.
    """
    counts = collections.Counter(zip(voters.tolist(), said.tolist(), true.tolist(), strict=True))
    known = {truth for _, answer, truth in counts if answer == truth}
    form = functools.cache(loosely)
    right, wrong, near = np.zeros((3, voters.max(initial=0) + 1))
    findings = {}
    for (voter, answer, truth), count in counts.items():
        if answer == truth or form(answer) != form(truth):
            (right if answer == truth else wrong)[voter] += count
            continue
        near[voter] += count * (not {answer, truth} <= known)
        findings[voter] = answer, truth
    texts = [{isinstance(key[side], str) for key in counts} for side in (1, 2)]
    refused = np.flatnonzero(near > np.minimum(right, wrong)).tolist()
    for voter in (refused or list(findings))[:1]:
        answer, truth = findings[voter]
        one_text = isinstance(answer, str) != isinstance(truth, str)
        finding = (
            f"{'many' if refused else 'some'} of voter {voter}'s answers count as wrong only for "
            f"their type or spelling, such as {answer!r:.40} where the truth is {truth!r:.40}"
            f"{', and only one of them is text' * one_text}: {remedy}"
        )
        if refused:
            raise ValueError(finding)
        warnings.warn(finding, stacklevel=3)
    if counts and not texts[0] & texts[1]:
        raise ValueError(
            f"the answers ({examples({key[1] for key in counts})}) never equal the true ones, "
            f"since only one of them is text: {remedy}"
        )


def _all_among(block: NDArray[Any], found: set[Any]) -> bool:
    """A quick test, for integers, that a block has nothing new. It may wrongly say no."""
    # Read as unsigned, a negative number is huge, so one pass shows that all are small indices.
    top = int(block.view(block.dtype.str.replace("i", "u")).max())
    if top < min(len(found), 128) and found.issuperset(range(top + 1)):
        return True
    low, high = int(block.min()), int(block.max())
    if high - low < len(found) and found.issuperset(range(low, high + 1)):
        return True
    return len(found) <= 3 and sum(np.count_nonzero(block == c) for c in found) == block.size


def is_missing(value: Any) -> bool:
    if type(value) is str or type(value) is int:
        return False
    try:
        return bool(value is None or value != value or value in (np.inf, -np.inf))
    except TypeError:  # pandas.NA has no truth value.
        return True


def require_axes(name: str, values: NDArray[Any], *axes: str) -> None:
    if values.ndim and not len(values):
        raise ValueError(f"{name} has no rows")
    if values.ndim != len(axes) + 1 or not values.size:
        raise ValueError(
            f"{name} must have the non-empty shape (rows, {', '.join(axes)}), got {values.shape}"
        )


def labels_for(
    name: str, given: Any, values: NDArray[Any], labels: ArrayLike, *axes: str
) -> NDArray[Any]:
    require_axes(name, values, *axes)
    truth = array("labels", same_rows("labels", labels, name, given))
    if truth.shape != values.shape[:1]:
        hint = f": {name} looks transposed" if truth.shape == values.shape[1:2] else ""
        raise ValueError(
            f"labels must have one entry a row, but has shape {truth.shape} "
            f"and {name} has shape {values.shape}{hint}"
        )
    return truth


def mask_for(heldout: ArrayLike | None, given: Any, values: NDArray[Any]) -> Mask | None:
    if heldout is None:
        return None
    heldout = same_rows("heldout", heldout, "votes", given)
    if names := voter_names(given):
        heldout = by_voter("heldout", heldout, names)
    mask = array("heldout", heldout)
    if mask.dtype != bool:
        raise TypeError(
            "heldout must be a boolean mask, True where a voter never saw a row, "
            f"got {mask.dtype}; an array of indices is not a mask"
        )
    if mask.shape != values.shape[:2]:
        raise ValueError(f"heldout must have shape {values.shape[:2]}, got {mask.shape}")
    return mask


def groups_for(groups: ArrayLike, n_rows: int | None = None) -> Integers:
    """Each row's group as a number, in order of first appearance, so that names do not matter."""
    ids = array("groups", groups)
    if ids.ndim != 1 or n_rows not in (None, len(ids)):
        raise ValueError(f"groups must have one entry a row, shape ({n_rows},), got {ids.shape}")
    codes = encode(ids, tuple(distinct("groups", ids)))
    _, firsts, inverse = np.unique(codes, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[inverse].astype(np.int64)


def require_whole_groups(heldout: Mask | None, groups: Integers) -> None:
    """A voter that saw one row of a group has seen the group."""
    if heldout is None:
        return
    firsts = np.unique(groups, return_index=True)[1][groups]
    for rows in blocks(*heldout.shape):
        if (split := heldout[rows] != heldout[firsts[rows]]).any():
            row, voter = np.argwhere(split)[0]
            raise ValueError(
                f"heldout splits groups: voter {voter} saw only part of the group of row "
                f"{rows.start + row}. A bootstrap of rows is not held out by group, so fit each "
                "voter on whole groups, or count groups that no voter saw"
            )


def extremes(name: str, values: NDArray[Any]) -> tuple[float, float]:
    """The lowest and the highest value, once both are known to be finite."""
    low, high = float(values.min()), float(values.max())
    if not np.isfinite([low, high]).all():
        raise ValueError(f"{name} must not be NaN or infinite, got values from {low} to {high}")
    return low, high
