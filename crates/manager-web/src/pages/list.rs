//! The filters and the paging of a list, and the links that change them.

use std::ops::Range;

use askama::Template;
use askama::filters::HtmlSafe;
use mohair_model::Count;
use mohair_web::{Error, Request, segment};

/// What the address of a list asks for.
#[derive(Clone, Debug, Default)]
pub struct ListQuery {
    pub path: String,
    pub filters: Vec<(&'static str, String)>,
    /// The words of the search parameter `q`, in lower case.
    words: Vec<String>,
    /// The number of the page, counted from 1.
    page: usize,
}

#[derive(Debug, Template)]
#[template(path = "parts/pager.html")]
pub struct Pager {
    query: ListQuery,
    pub rows: Range<usize>,
    pub total: usize,
    pub page: usize,
    pages: usize,
    /// Whether the list goes on past `total`, by a number that nobody has counted.
    has_more: bool,
}

impl HtmlSafe for Pager {}

impl ListQuery {
    pub fn of(request: &Request, path: impl Into<String>, names: &[&'static str]) -> Result<Self, Error> {
        let filters = names.iter().filter_map(|&name| Some((name, request.param(name)?))).collect();
        let text = request.param("q").unwrap_or_default().to_lowercase();
        let words = text.split_whitespace().map(str::to_owned).collect();
        Ok(Self { path: path.into(), filters, words, page: request.number("page")?.unwrap_or(1) })
    }

    /// Returns the value of a filter, which is empty if the filter is not given.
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

    /// The address of the list at `path`, with the same filters.
    pub fn at(&self, path: &str) -> String {
        let pairs = self.filters.iter().map(|(name, value)| format!("{name}={}", segment(value)));
        let pairs: Vec<_> = pairs.collect();
        if pairs.is_empty() { path.to_owned() } else { format!("{path}?{}", pairs.join("&")) }
    }

    /// The address of this list with one filter changed. An empty `value` removes the filter.
    pub fn with(&self, name: &'static str, value: impl ToString) -> String {
        let mut changed = self.clone();
        changed.filters.retain(|(own, _)| *own != name);
        changed.filters.extend(Some((name, value.to_string())).filter(|(_, value)| !value.is_empty()));
        changed.at(&self.path)
    }

    /// How many rows it takes to fill the page, and to know whether another page follows.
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
