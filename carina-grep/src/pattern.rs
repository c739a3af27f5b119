//! The pattern, compiled so that LF and CRLF files give the same matches.

use std::convert::Infallible;

use carina_schemas::{Error, Result};
use grep_matcher::{ByteSet, LineMatchKind, LineTerminator, Match, Matcher, NoCaptures, NoError};
use grep_regex::{ErrorKind, RegexMatcher, RegexMatcherBuilder};
use grep_searcher::SearcherBuilder;
use memchr::memmem::Finder;
use regex_syntax::ast::{self, Ast};

use crate::Args;
use crate::inputs::without_line_ending;

/// Each thread has its own copy, and so its own scratch space.
#[derive(Clone)]
pub struct Pattern {
    engine: Engine,
    line_terminator: LineTerminator,
    multiline: bool,
}

#[derive(Clone)]
enum Engine {
    /// The common case needs nothing compiled.
    Literal(Box<Finder<'static>>),
    Regex(RegexMatcher),
}

impl Pattern {
    pub fn new(args: &Args) -> Result<Self> {
        let patterns = args.patterns()?;
        if let [text] = patterns[..]
            && !(args.ignore_case || args.word || text.is_empty() || text.contains(['\r', '\n']))
            && !(args.regex && text.contains(regex_syntax::is_meta_character))
        {
            let engine = Engine::Literal(Box::new(Finder::new(text).into_owned()));
            return Ok(Self { engine, line_terminator: LineTerminator::crlf(), multiline: false });
        }

        let regexes = patterns.iter().map(|text| to_regex(text, args));
        let regexes = regexes.collect::<Result<Vec<_>>>()?;
        let mut builder = RegexMatcherBuilder::new();
        builder.case_insensitive(args.ignore_case).word(args.word).multi_line(true).crlf(true);
        if args.multiline {
            builder.line_terminator(None);
        }
        let mut line_terminator = LineTerminator::crlf();
        let mut built = builder.build_many(&regexes);
        if built.as_ref().is_err_and(|cause| forbidden(cause) == Some("\r")) {
            // A pattern that asks for a carriage return gets to see it.
            line_terminator = LineTerminator::byte(b'\n');
            built = builder.crlf(false).line_terminator(Some(b'\n')).build_many(&regexes);
        }
        let engine = Engine::Regex(built.map_err(|cause| {
            match forbidden(&cause) {
                Some(_) => Error::new("invalid_pattern", "the pattern has a line break")
                    .with_hint("-U lets a match span lines, and -e gives several patterns"),
                None => invalid_regex(&cause),
            }
        })?);
        Ok(Self { engine, line_terminator, multiline: args.multiline })
    }

    /// A searcher's settings that must agree with this pattern.
    pub fn searcher(&self) -> SearcherBuilder {
        let mut builder = SearcherBuilder::new();
        builder.line_terminator(self.line_terminator).multi_line(self.multiline);
        builder
    }

    /// The part of a line that can match, when no match spans lines.
    pub fn visible_part<'a>(&self, line: &'a [u8]) -> &'a [u8] {
        if self.line_terminator.is_crlf() {
            without_line_ending(line)
        } else {
            line.strip_suffix(b"\n").unwrap_or(line)
        }
    }

    /// Passes each match from `start` on to `found`, for as long as that returns true.
    pub fn for_each(&self, haystack: &[u8], start: usize, found: impl FnMut(Match) -> bool) {
        // `NoError` has no values.
        let _ = self.find_iter_at(haystack, start, found);
    }

    /// `None` for a pattern that has no groups to offer.
    pub fn regex(&self) -> Option<&RegexMatcher> {
        match &self.engine {
            Engine::Literal(_) => None,
            Engine::Regex(regex) => Some(regex),
        }
    }
}

impl Matcher for Pattern {
    type Captures = NoCaptures;
    type Error = NoError;

    #[inline]
    fn find_at(&self, haystack: &[u8], at: usize) -> Result<Option<Match>, NoError> {
        match &self.engine {
            Engine::Literal(finder) => Ok(finder
                .find(&haystack[at..])
                .map(|start| Match::new(0, finder.needle().len()).offset(at + start))),
            Engine::Regex(regex) => regex.find_at(haystack, at),
        }
    }

    #[inline]
    fn shortest_match_at(&self, haystack: &[u8], at: usize) -> Result<Option<usize>, NoError> {
        match self.regex() {
            None => Ok(self.find_at(haystack, at)?.map(|found| found.end())),
            Some(regex) => regex.shortest_match_at(haystack, at),
        }
    }

    #[inline]
    fn find_candidate_line(&self, haystack: &[u8]) -> Result<Option<LineMatchKind>, NoError> {
        match &self.engine {
            Engine::Literal(finder) => Ok(finder.find(haystack).map(LineMatchKind::Confirmed)),
            Engine::Regex(regex) => Ok(match regex.find_candidate_line(haystack)? {
                // This may be an empty match inside a CRLF, which is no part of the line.
                Some(LineMatchKind::Confirmed(end)) if haystack[..end].ends_with(b"\r") => {
                    Some(LineMatchKind::Candidate(end))
                }
                other => other,
            }),
        }
    }

    fn new_captures(&self) -> Result<NoCaptures, NoError> {
        Ok(NoCaptures::new())
    }

    fn non_matching_bytes(&self) -> Option<&ByteSet> {
        self.regex()?.non_matching_bytes()
    }

    fn line_terminator(&self) -> Option<LineTerminator> {
        self.regex().map_or(Some(self.line_terminator), Matcher::line_terminator)
    }
}

/// Whether literal text was more likely meant as a regex.
pub fn looks_like_regex(text: &str) -> bool {
    text.contains(['\\', '|', '[', '^', '$', '*', '+', '?', '{']) && parse(text).is_ok()
}

fn to_regex(text: &str, args: &Args) -> Result<String> {
    let mut regex = if args.regex { text.to_owned() } else { regex_syntax::escape(text) };
    // The matcher wraps a pattern in a group, which would let `a)(b` pass and garble the messages.
    let syntax = parse(&regex)?;
    if args.multiline {
        let Ok(line_feeds) = ast::visit(&syntax, LineFeeds(Vec::new()));
        for span in line_feeds.iter().rev() {
            regex.replace_range(span.start.offset..span.end.offset, r"(?:\r?\n)");
        }
    }
    Ok(regex)
}

fn parse(regex: &str) -> Result<Ast> {
    ast::parse::Parser::new().parse(regex).map_err(|cause| {
        invalid_regex(format_args!("{} at column {}", cause.kind(), cause.span().start.column))
    })
}

fn invalid_regex(cause: impl std::fmt::Display) -> Error {
    // The regex crates draw the pattern over several lines, and end with the reason.
    let cause = cause.to_string();
    let reason = cause.lines().last().unwrap_or_default().trim_start_matches("error: ");
    Error::new("invalid_regex", format!("invalid regex: {reason}"))
        .with_hint("escape special characters with \\, or search for literal text instead")
}

/// The line ending that a pattern was refused for.
fn forbidden(cause: &grep_regex::Error) -> Option<&str> {
    match cause.kind() {
        ErrorKind::NotAllowed(text) => Some(text),
        _ => None,
    }
}

/// Finds the line feeds of a regex that stand outside classes.
struct LineFeeds(Vec<ast::Span>);

impl ast::Visitor for LineFeeds {
    type Output = Vec<ast::Span>;
    type Err = Infallible;

    fn visit_pre(&mut self, node: &Ast) -> Result<(), Infallible> {
        if let Ast::Literal(literal) = node
            && literal.c == '\n'
        {
            self.0.push(literal.span);
        }
        Ok(())
    }

    fn finish(self) -> Result<Self::Output, Infallible> {
        Ok(self.0)
    }
}
