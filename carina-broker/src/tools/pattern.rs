//! What `search` and `replace` look for, so that both match the same text.

use carina_schemas::Result;

use crate::launch::Launch;
use crate::pipeline::Call;

pub struct Pattern<'a> {
    pub text: &'a str,
    pub regex: bool,
    pub ignore_case: bool,
    pub word: bool,
}

impl Pattern<'_> {
    /// Whether it has a newline, or spells one outside a class that excludes it.
    pub fn is_multiline(&self) -> bool {
        self.text.contains('\n')
            || (self.regex && self.text.replace(r"\\", "").replace(r"^\n", "").contains(r"\n"))
    }

    /// carina-grep, with all but what it is to search and to print.
    pub fn grep(&self, call: &Call) -> Result<Launch> {
        let mut grep = Launch::reader(call, "carina-grep")?;
        grep.option("pattern", self.text)
            .flag("regex", self.regex)
            .flag("ignore-case", self.ignore_case)
            .flag("word", self.word)
            .flag("multiline", self.is_multiline());
        Ok(grep)
    }
}
