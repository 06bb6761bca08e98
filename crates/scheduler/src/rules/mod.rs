//! Hadoop's arithmetic: sizes, shares, orders and limits. Its rounding is kept, since it decides ties.

mod arithmetic;
mod capacity_shares;
mod fair_shares;
mod limits;
mod order;
mod sizing;
mod user_limits;

pub(crate) use arithmetic::Arithmetic;
pub(crate) use sizing::ShapeKey;
pub(crate) use user_limits::UserRule;
