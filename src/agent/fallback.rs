//! Operators without the C++ tier.
