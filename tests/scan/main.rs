//! End-to-end tests of scan.
