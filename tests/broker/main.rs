//! End-to-end tests of broker.
