//! End-to-end tests of grep.
