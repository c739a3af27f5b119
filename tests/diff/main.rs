//! End-to-end tests of diff.
