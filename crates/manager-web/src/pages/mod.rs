//! The pages under `/cluster`. Each module has one page's handler and the type behind its template.

pub mod application;
pub mod applications;
mod badge;
mod chart;
pub mod kill;
mod layout;
mod list;
pub mod logs;
mod map;
pub mod node;
pub mod nodes;
pub mod overview;
pub mod queues;
pub mod redirects;
pub mod settings;
mod widgets;

pub use self::layout::{framed, not_found};
