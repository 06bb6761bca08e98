//! A list's filters and its page, and the addresses that change one of them.

use std::ops::Range;

use askama::Template;
use askama::filters::HtmlSafe;
use mohair_web::pages::Count;
use mohair_web::{Error, Request, segment};

#[derive(Clone, Debug, Default)]
pub struct Query {
    pub path: String,
    pub filters: Vec<(&'static str, String)>,
    /// Of `q`, in lower case.
    words: Vec<String>,
    /// From 1.
    page: usize,
}

#[derive(Debug, Template)]
#[template(path = "parts/pager.html")]
pub struct Pager {
    query: Query,
    pub rows: Range<usize>,
    pub total: usize,
    pub page: usize,
    pages: usize,
    /// The list goes on past `total`, and nobody has counted how far.
    has_more: bool,
}

impl HtmlSafe for Pager {}

impl Query {
    pub fn of(request: &Request, path: impl Into<String>, names: &[&'static str]) -> Result<Self, Error> {
        let filters = names.iter().filter_map(|&name| Some((name, request.param(name)?))).collect();
        let text = request.param("q").unwrap_or_default().to_lowercase();
        let words = text.split_whitespace().map(str::to_owned).collect();
        Ok(Self { path: path.into(), filters, words, page: request.number("page")?.unwrap_or(1) })
    }

    /// Empty if it is not given.
    pub fn get(&self, name: &str) -> &str {
        self.filters.iter().find(|(own, _)| *own == name).map_or("", |(_, value)| value)
    }

    /// Whether every word that is searched for is in one of `texts`.
    pub fn finds<'a>(&self, texts: impl IntoIterator<Item = &'a str>) -> bool {
        self.words.is_empty() || {
            let text = texts.into_iter().collect::<Vec<_>>().join("\n").to_lowercase();
            self.words.iter().all(|word| text.contains(word))
        }
    }

    /// The same filters on another list.
    pub fn at(&self, path: &str) -> String {
        let pairs = self.filters.iter().map(|(name, value)| format!("{name}={}", segment(value)));
        let pairs: Vec<_> = pairs.collect();
        if pairs.is_empty() { path.to_owned() } else { format!("{path}?{}", pairs.join("&")) }
    }

    /// An empty `value` takes the filter away.
    pub fn with(&self, name: &'static str, value: impl ToString) -> String {
        let mut changed = self.clone();
        changed.filters.retain(|(own, _)| *own != name);
        changed.filters.extend(Some((name, value.to_string())).filter(|(_, value)| !value.is_empty()));
        changed.at(&self.path)
    }

    /// Enough to fill the page, and to know whether another follows.
    pub fn rows_needed(&self, rows_each: usize) -> usize {
        self.page.max(1).saturating_mul(rows_each).saturating_add(1)
    }

    /// A page past the end is the last one, since lists shrink while they are read.
    pub fn pager(&self, total: usize, rows_each: usize) -> Pager {
        let pages = total.div_ceil(rows_each).max(1);
        let page = self.page.clamp(1, pages);
        Pager {
            query: self.clone(),
            rows: (page - 1) * rows_each..total.min(page * rows_each),
            total,
            page,
            pages,
            has_more: false,
        }
    }
}

impl Pager {
    pub fn with_more_if(self, has_more: bool) -> Self {
        Self { has_more, ..self }
    }

    pub fn of<'a, T>(&self, all: &'a [T]) -> &'a [T] {
        &all[self.rows.clone()]
    }
}
