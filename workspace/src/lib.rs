//! What a workspace is.
