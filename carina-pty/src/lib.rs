//! The library behind `carina-pty`.
