//! The library behind `carina-diff`.
