//! The system calls that no library wraps safely. All of this crate's `unsafe` is here.
#![allow(unsafe_code)]

pub mod confinement;
pub mod process;
pub mod signals;
