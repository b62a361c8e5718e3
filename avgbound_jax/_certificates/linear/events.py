"""How the "linear" plan divides its part of δ among the events (N, k).

With no urn to soften N·KL, few draws do best, so the list is shorter than a finite pool's. It
belongs to the table's version: a released list never changes.
"""

import dataclasses

from avgbound_jax._certificates import shares

PLAN = "linear"

_EVENTS = {
    1: {(1, 1): 12, (2, 1): 8, (3, 1): 4, (4, 1): 2}
    | dict.fromkeys([(6, 1), (4, 2), (8, 2), (8, 3), (32, 11), (128, 52)], 1),
}

TABLES = {
    version: dataclasses.replace(
        shares.TABLES[version], events={event: parts / 32 for event, parts in events.items()}
    )
    for version, events in _EVENTS.items()
}
CURRENT = TABLES[max(TABLES)]
