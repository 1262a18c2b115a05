"""Further calls of an overload, with the types, sizes and layouts that real programs use."""
