//! What an approval allows from then on, when the operator has it remembered.

use std::fmt::{self, Display};
use std::path::PathBuf;

use carina_risk::{Remember, Risk};
use serde::{Deserialize, Serialize};

use crate::{Access, Capability, Need};

const PINNED: &str = ", as pinned by ";

/// This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    Family { family: String, risk: Risk },
    Command { words: Vec<String>, risk: Risk },
    Read(PathBuf),
    Write(PathBuf),
    Access(Access),
    Use { capability: Capability, subject: String },
}

impl Rule {
    /// The narrowest rule that is still useful, if `need` can be remembered at all.
    pub fn for_need(need: &Need) -> Option<Self> {
        // JSON cannot hold a path that is not UTF-8.
        let storable = |path: &PathBuf| path.to_str().map(PathBuf::from);
        match need {
            Need::Read { path, .. } | Need::Browse { path } => storable(path).map(Self::Read),
            Need::Write { path, .. } => storable(path).map(Self::Write),
            Need::Run(part) => match &part.remember {
                Remember::Family(family) => {
                    Some(Self::Family { family: family.clone(), risk: part.risk })
                }
                Remember::Exactly => {
                    Some(Self::Command { words: part.words.clone(), risk: part.risk })
                }
                Remember::Never => None,
            },
            Need::Access(access) => Some(Self::Access(access.clone())),
            Need::Use { capability, subject } => {
                Some(Self::Use { capability: *capability, subject: subject.clone() })
            }
            Need::Outside { capability, name, pin } => {
                Some(Self::Use { capability: *capability, subject: format!("{name}{PINNED}{pin}") })
            }
            Need::Server(_) | Need::Answer => None,
        }
    }

    pub fn covers(&self, need: &Need) -> bool {
        match (self, Self::for_need(need)) {
            (
                Self::Family { family, risk },
                Some(Self::Family { family: wanted, risk: ranked }),
            ) => *family == wanted && ranked <= *risk,
            (Self::Access(held), Some(Self::Access(wanted))) => held.covers(&wanted),
            (_, wanted) => wanted.as_ref() == Some(self),
        }
    }

    /// The outside tool or plugin that both rules name, if it has changed from one to the other.
    pub fn changed_since(&self, earlier: &Self) -> Option<&str> {
        self.pinned().filter(|_| self != earlier && self.pinned() == earlier.pinned())
    }

    fn pinned(&self) -> Option<&str> {
        let Self::Use { subject, .. } = self else { return None };
        Some(subject.rsplit_once(PINNED)?.0)
    }
}

impl Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Family { family, risk } => write!(f, "run any `{family}` of up to risk {risk}"),
            Self::Command { words, .. } => {
                write!(f, "run exactly `{}`", carina_risk::quoted(words))
            }
            Self::Read(path) => write!(f, "read ./{}", path.display()),
            Self::Write(path) => write!(f, "change {}", path.display()),
            Self::Access(access) => access.fmt(f),
            Self::Use { capability, subject } => write!(f, "use {capability:?} on {subject}"),
        }
    }
}
