//! End-to-end tests of run.
