//! End-to-end tests of pty.
