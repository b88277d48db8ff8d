"""The first passes of a traversal: see `traversal`."""

# Each later pass is numbered by the level of its ancestor.
SAME_LEAF, PREVIOUS_LEAF, SAME_BLOCK = -1, 0, 1
