//! Submit and run work on a YARN cluster, from Rust.
//!
//! A [`Client`] submits and queries applications. An application's [`Master`] asks for containers,
//! and starts each through its [`Node`]. A [`Job`] does all three for the common case, one command
//! in several containers:
//!
//! ```no_run
//! use mohair_client::{Client, Conf, Event, Job};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::new(&Conf::load(Conf::dir_from_env().as_deref(), &[])?)?;
//! let job = Job { count: 4, ..Job::new(["uname", "-n"]) };
//! let application = job.submit_attached(&client).await?;
//!
//! let (sender, mut events) = tokio::sync::mpsc::channel(16);
//! tokio::spawn(async move {
//!     while let Some(event) = events.recv().await {
//!         if let Event::Output { bytes, .. } = event {
//!             print!("{}", String::from_utf8_lossy(&bytes));
//!         }
//!     }
//! });
//! let outcome = job.run(&client, application, sender).await?;
//! assert_eq!(outcome.failed, 0);
//! # Ok(())
//! # }
//! ```
#![warn(missing_docs)]

mod client;
mod error;
mod job;
mod master;
mod node;
mod node_web;
mod outstanding;
mod relay;

pub use client::Client;
pub use error::Error;
pub use job::{Attachment, DETACHED_MASTER_COMMAND, Event, Job, Outcome, Stream, run_detached_master};
pub use master::Master;
pub use mohair_conf::Conf;
pub use mohair_model as model;
pub use mohair_wire::proto;
pub use node::Node;
#[doc(hidden)]
pub use node_web::NodeWeb;

/// How long the server may hold a long poll. This is also the longest time for which a master stays silent.
const LONG_POLL_MS: u32 = 5000;
const LONG_POLL: std::time::Duration = std::time::Duration::from_millis(LONG_POLL_MS as u64);
