//! From a question to the terms that are looked for.

use super::terms::{parts, words};
use super::{Model, Terms};
use crate::view::View;

const MAX_WORDS: usize = 64;
/// What a word counts for when the code has it shortened, or a model finds it related.
const ABBREVIATION: f32 = 0.5;
const RELATED: f32 = 0.5;
/// Words that only make a sentence of a query.
const FILLERS: &str = "a an and are as at be by can do does for from how i in into is it its like of on or \
    that the their this to used using via we what when where which with";

/// One thing that is asked for, in each of its spellings.
pub struct Concept {
    /// With how much each counts, up to 1.
    pub terms: Vec<(String, f32)>,
    pub weight: f32,
}

pub struct Query {
    pub concepts: Vec<Concept>,
    /// Words that may be the names of symbols, with how likely that is.
    pub names: Vec<(String, f32)>,
    pub wants_peripheral: bool,
}

impl Concept {
    /// How well a part of a path stands for it.
    pub fn likeness(&self, word: &str) -> f32 {
        let shares_start = |term: &str| {
            term.len().min(word.len()) >= 3 && (term.starts_with(word) || word.starts_with(term))
        };
        let of = |(term, weight): &(String, f32)| match term {
            _ if term == word => *weight,
            _ if *weight == 1.0 && shares_start(term) => ABBREVIATION,
            _ => 0.0,
        };
        self.terms.iter().map(of).fold(0.0, f32::max)
    }
}

impl Query {
    pub fn new(view: &View, text: &str, model: Option<&Model>, terms: &mut Terms) -> Self {
        let all: Vec<_> = words(text).take(MAX_WORDS).collect();
        let is_filler =
            |word: &str| FILLERS.split_whitespace().any(|filler| filler.eq_ignore_ascii_case(word));
        let mut words: Vec<_> = all.iter().copied().filter(|word| !is_filler(word)).collect();
        if words.is_empty() {
            words = all;
        }
        let is_one_name = !text.trim().contains(' ');
        let mut query = Self { concepts: Vec::new(), names: Vec::new(), wants_peripheral: false };
        for word in &words {
            let is_compound = parts(word).nth(1).is_some();
            if is_compound && !is_one_name {
                query.names.push((word.to_string(), 0.4));
            }
            for term in terms.of(word) {
                query.wants_peripheral |= matches!(&*term, "test" | "exampl" | "benchmark");
                query.add(term, 1.0);
            }
            if let Some(model) =
                model.filter(|_| !is_compound && !is_one_name || !is_known(view, &terms.of(word)))
            {
                parts(word).for_each(|part| query.add_related(part, model, terms));
            }
        }
        // `thread pool` may be written `threadpool`, or `ThreadPool`.
        for pair in words.windows(2) {
            for joined in
                [terms.of(&pair.concat().to_lowercase()), vec![pair.concat().to_lowercase()]]
            {
                joined
                    .into_iter()
                    .filter(|term| is_known(view, std::slice::from_ref(term)))
                    .take(1)
                    .for_each(|term| query.add(term, 0.5));
            }
        }
        if is_one_name {
            query.names.push((text.trim().to_owned(), 1.0));
        }
        query
    }

    fn add(&mut self, term: String, weight: f32) {
        if self.concepts.iter().all(|concept| concept.terms[0].0 != term) {
            self.concepts.push(Concept { terms: vec![(term, 1.0)], weight });
        }
    }

    fn add_related(&mut self, word: &str, model: &Model, terms: &mut Terms) {
        let own = terms.of(word);
        let Some(concept) = self.concepts.iter_mut().find(|it| own.contains(&it.terms[0].0)) else {
            return;
        };
        for (related, similarity) in model.related(word) {
            for term in terms.of(related) {
                if concept.terms.iter().all(|known| known.0 != term) {
                    concept.terms.push((term, RELATED * similarity * similarity));
                }
            }
        }
    }
}

fn is_known(view: &View, terms: &[String]) -> bool {
    terms.iter().all(|term| !view.holding(crate::store::field::BODY, term).is_empty())
}
