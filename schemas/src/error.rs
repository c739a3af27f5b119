//! The one error type: a message for people, a code for programs, and what to do next.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::io;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

const CLOSED_PIPE: &str = "closed_pipe";

/// Why something could not be done.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Error {
    /// What went wrong.
    #[serde(rename = "error")]
    pub message: String,
    /// A stable name in snake case.
    pub code: Cow<'static, str>,
    /// What to do next.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

/// An error as a line of output.
#[derive(Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schemars(rename = "ErrorRecord")]
pub(crate) enum Record<'a> {
    Error(&'a Error),
}

impl Error {
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self { message: message.into(), code: code.into(), hint: None }
    }

    #[must_use]
    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }

    /// A failed system call on `subject`, with the code that its cause calls for.
    pub fn io(subject: impl Display, cause: impl Into<io::Error>) -> Self {
        let cause = cause.into();
        let code = match cause.kind() {
            io::ErrorKind::NotFound => "not_found",
            io::ErrorKind::PermissionDenied => "permission_denied",
            io::ErrorKind::AlreadyExists => "already_exists",
            io::ErrorKind::NotADirectory => "not_a_directory",
            io::ErrorKind::IsADirectory => "is_a_directory",
            io::ErrorKind::ReadOnlyFilesystem => "read_only",
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => "disk_full",
            io::ErrorKind::BrokenPipe => CLOSED_PIPE,
            _ => "io_error",
        };
        Self::new(code, format!("{subject}: {cause}"))
    }

    /// Whether the reader of our output has gone, which is no failure.
    pub fn is_closed_pipe(&self) -> bool {
        self.code == CLOSED_PIPE
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.hint.iter().try_for_each(|hint| write!(f, " ({hint})"))
    }
}

impl std::error::Error for Error {}

/// Names what a failed system call was about.
pub trait Context<T> {
    fn context(self, subject: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context(self, subject: impl Display) -> Result<T> {
        self.map_err(|cause| Error::io(subject, cause))
    }
}
