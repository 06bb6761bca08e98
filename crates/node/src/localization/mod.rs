//! Localization, as Hadoop calls it: fetching the files that a container needs, and caching them on the node.
//!
//! This module fetches and caches single files. `container::localizer` chooses the cache and the user for
//! each.

mod cache;
mod fetch;

pub(crate) use self::cache::{Cache, CacheKey, CachePin};
pub(crate) use self::fetch::{Download, DownloadError, FetchTask};
