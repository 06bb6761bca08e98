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
mod relay;
mod wishes;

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

/// How long each of our held calls waits for news. Also the longest that a master stays silent.
const HOLD_MS: u32 = 5000;
const HOLD: std::time::Duration = std::time::Duration::from_millis(HOLD_MS as u64);
