//! Where the source does not show what a name means: the symbols that merely share it.

use std::cmp::Reverse;

use super::{Resolver, Symbol, misfit};
use crate::facts::{Expr, Kind, Ref, Role, UNKNOWN};
use crate::ingest::inner_key;
use crate::paths::{is_header, nearness};
use crate::syntax::Family;
use crate::view::FileId;

/// Of the files that define a name, no more are looked into on behalf of one use.
const MAX_FILES: usize = 24;

impl Resolver<'_> {
    /// Every symbol of this name, or the nearest ones that `from` could mean.
    pub fn candidates(&self, name: &str, from: Option<FileId>) -> Vec<Symbol> {
        let mut files = [self.definers(name), self.definers(&inner_key(name))].concat();
        files.sort_unstable();
        files.dedup();
        if let Some(from) = from {
            files.retain(|&file| self.family(file) == self.family(from));
            self.keep_nearest(from, &mut files);
        }
        files
            .into_iter()
            .flat_map(|file| self.named_in(file, name, |_, def| def.kind.is_symbol()))
            .collect()
    }

    pub(super) fn keep_nearest(&self, from: FileId, files: &mut Vec<FileId>) {
        let here = self.view.path(from);
        files.sort_by_cached_key(|&file| {
            let path = self.view.path(file);
            // A header's version of a function is usually the stub for when it is configured out.
            let is_stub = self.family(file) == Family::C && is_header(path);
            (
                file != from,
                self.view.is_peripheral(file) && !self.view.is_peripheral(from),
                is_stub,
                Reverse(nearness(here, path)),
            )
        });
        files.truncate(MAX_FILES);
    }

    /// The likeliest first.
    pub fn guesses(&self, file: FileId, reference: &Ref) -> Vec<Symbol> {
        let outline = self.outline(file);
        let mut symbols = self.candidates(outline.name(reference.name), Some(file));
        symbols.retain(|&symbol| self.could_mean(file, reference, symbol));
        let role = match *outline.expr(reference.expr) {
            Expr::Free(_, role, _) | Expr::Member(_, _, role) => role,
            _ => Role::Any,
        };
        let is_member = matches!(outline.expr(reference.expr), Expr::Member(..));
        let receiver = self.receiver_name(file, reference);
        symbols.sort_by_cached_key(|&symbol| {
            let (def, theirs) = (self.def(symbol), self.outline(symbol.file));
            // A call on an unknown type is most often one through the interface that all share.
            let is_general = self.container_kind(symbol) == Some(Kind::Trait);
            let is_mentioned = symbol.file == file
                || theirs
                    .container_name(symbol.def)
                    .is_some_and(|name| outline.name_id(name).is_some());
            let is_itself = symbol.file == file && reference.within == Some(symbol.def);
            let is_loose = is_member && def.owner == UNKNOWN && (def.local || def.parent.is_none());
            // Variables are often named after their types.
            let container = theirs.container_name(symbol.def).unwrap_or("?").to_lowercase();
            let is_alike = receiver.len() > 2
                && (container.ends_with(&receiver) || receiver.ends_with(&container));
            (
                misfit(def.kind, role),
                is_loose,
                container != receiver,
                !is_general,
                !is_alike,
                is_itself,
                !is_mentioned,
                def.declaration && !is_general,
            )
        });
        symbols
    }

    /// The word before a member's dot, in lower case and without underscores.
    fn receiver_name(&self, file: FileId, reference: &Ref) -> String {
        let text = self.view.text(file);
        let line = text.lines().nth(reference.at.line as usize - 1).unwrap_or_default();
        let before = line.get(..reference.at.column as usize - 1).unwrap_or_default();
        let mut words = before
            .trim_end_matches(['.', '?', '!', '-', '>'])
            .rsplit(|c: char| !c.is_alphanumeric() && c != '_');
        words.next().unwrap_or_default().replace('_', "").to_lowercase()
    }

    /// Whether the form of a use allows it to mean `symbol`.
    pub fn could_mean(&self, file: FileId, reference: &Ref, symbol: Symbol) -> bool {
        let (def, family) = (self.def(symbol), self.family(file));
        let is_member = matches!(def.kind, Kind::Method | Kind::Field);
        let fits = match *self.outline(file).expr(reference.expr) {
            Expr::Member(_, _, role) => {
                misfit(def.kind, role) < 2
                    && (is_member || !matches!(family, Family::C | Family::Go))
            }
            Expr::Free(_, role, _) => {
                misfit(def.kind, role) < 2
                    && (!is_member
                        || family.has_implicit_self() && def.kind == Kind::Method
                        || family == Family::Ruby)
            }
            _ => true,
        };
        let is_reachable = symbol.file == file || !def.private && (!def.local || is_member);
        fits && is_reachable && family == self.family(symbol.file)
    }
}
