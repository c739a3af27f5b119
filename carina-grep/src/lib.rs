//! The library behind `carina-grep`.
