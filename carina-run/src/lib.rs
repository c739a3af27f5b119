//! The library behind `carina-run`.
