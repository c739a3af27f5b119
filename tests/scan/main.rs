//! End-to-end tests of scan.

mod git_index;
