"""The mixed vote: strong voters of several kinds, fitted and weighted on the spent rows alone.

Nothing here is trusted. The bound counts the vote's errors on rows that this package never sees.
"""
