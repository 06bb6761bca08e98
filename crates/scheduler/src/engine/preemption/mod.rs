//! Taking containers back.
//!
//! Every container is taken for one particular ask. A [`round`] picks a starved ask and one node, warns just
//! enough containers there for the ask to fit, and reserves the node for it. That reservation is a *claim*.
//! The kill follows only if the claim still stands, and [`warnings`] are withdrawn as soon as their room is not
//! needed. Who may take from whom is for the mode to say.

pub(crate) mod round;
pub(crate) mod warnings;
