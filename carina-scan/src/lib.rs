//! The library behind `carina-scan`.
