//! The work on which benchmarks measure a scheduler, be it Mohair's or Hadoop's.
//!
//! A [`Workload`] is plain data: nodes, a tree of queues, user limits, and how many containers of which sizes each
//! application keeps running. A [`Player`] acts its nodes and masters against any scheduler, and checks every
//! grant. A [`Recording`] is that play on Mohair's scheduler, which can be timed without the player's own cost.

mod cases;
mod mix;
mod plan;
mod player;
mod recording;

pub use cases::Case;
pub use mix::{GPUS, Mix, TraceError};
pub use plan::{Application, Demand, Pace, Scale, Workload};
pub use player::{Heartbeat, Player, RunningContainer, Violation};
pub use recording::{Measurement, Recording, WARM_UP_MS, thread_time};
