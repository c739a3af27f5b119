//! A word as a program would receive it, as far as that can be known beforehand.

/// Ordered from the best known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Certainty {
    #[default]
    Known,
    /// Known only when it runs, but not of the caller's choosing: the operator's variable, a number,
    /// a file's name. It is taken for an operand.
    Plain,
    /// It could be anything, an option too.
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Word {
    /// What is not known stands as it was written.
    pub text: String,
    pub certainty: Certainty,
    /// Whether it has a wildcard that the shell expands.
    pub glob: bool,
    /// How many bytes at the start of `text` are known.
    known_bytes: usize,
    /// What is left should each variable that the command never sets be empty.
    pub if_unset: String,
}

impl Word {
    pub fn known(text: impl Into<String>) -> Self {
        let text = text.into();
        Self { known_bytes: text.len(), if_unset: text.clone(), text, ..Self::default() }
    }

    pub fn later(written: impl Into<String>, certainty: Certainty) -> Self {
        let text = written.into();
        Self { if_unset: text.clone(), text, certainty, ..Self::default() }
    }

    /// A variable that the command does not set.
    pub fn inherited(written: &str) -> Self {
        Self { if_unset: String::new(), ..Self::later(written, Certainty::Plain) }
    }

    pub fn push(&mut self, next: &Self) {
        if self.is_known() {
            self.known_bytes += next.known_bytes;
        }
        self.text += &next.text;
        self.if_unset += &next.if_unset;
        self.certainty = self.certainty.max(next.certainty);
        self.glob |= next.glob;
    }

    /// Without its first `bytes`, as for the value in `--name=value`.
    pub fn after(&self, bytes: usize) -> Self {
        let if_unset = self.if_unset.get(bytes..).unwrap_or_default().to_owned();
        Self {
            text: self.text[bytes..].to_owned(),
            known_bytes: self.known_bytes.saturating_sub(bytes),
            if_unset,
            ..*self
        }
    }

    pub fn is_known(&self) -> bool {
        self.certainty == Certainty::Known
    }

    pub fn known_start(&self) -> &str {
        &self.text[..self.known_bytes]
    }

    /// Its value, if that is one word and nothing else.
    pub fn literal(&self) -> Option<&str> {
        (self.is_known() && !self.glob).then_some(&self.text)
    }

    /// What is certain of a variable that may hold this or something else.
    pub fn blurred(&self) -> Certainty {
        let has_option = self.known_start().split_whitespace().any(|word| word.starts_with('-'));
        self.certainty.max(if has_option { Certainty::Unknown } else { Certainty::Plain })
    }
}
