"""How a certificate is rejected."""

import numpy as np


class VerificationError(ValueError):
    """A certificate does not follow from the votes that it was checked against."""


def require(condition: object, cause: str) -> None:
    if not np.all(condition):  # type: ignore[call-overload]
        raise VerificationError(f"the certificate does not hold: {cause}")


def require_close(name: str, stated: float, recomputed: float, floor: float = 1e-12) -> None:
    close = abs(stated - recomputed) <= 1e-6 * abs(recomputed) + floor
    require(close, f"its {name} is {stated:.9g}, but recomputes to {recomputed:.9g}")


def require_bound(stated: float, recomputed: float) -> None:
    """The stated bound may be above the recomputed one by its upward rounding, and no more."""
    recomputed = min(recomputed, 1)
    close = recomputed <= stated <= min(recomputed * (1 + 1e-5), 1)
    require(close, f"its bound is {stated:.12g}, but recomputes to {recomputed:.12g}")
