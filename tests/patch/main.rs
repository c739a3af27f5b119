//! End-to-end tests of patch.
