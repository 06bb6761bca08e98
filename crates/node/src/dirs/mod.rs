//! The node's directories. The layout is Hadoop's, since jobs and operators rely on it:
//!
//! ```text
//! <local>/filecache/<n>/                                      PUBLIC files
//! <local>/usercache/<user>/filecache/<n>/                     PRIVATE files
//! <local>/usercache/<user>/appcache/<application>/filecache/  APPLICATION files
//! <local>/usercache/<user>/appcache/<application>/<container>/
//! <log>/<application>/<container>/
//! ```

mod layout;
mod leftovers;
mod roots;

pub(crate) use self::layout::{
    PRIVATE_MODE, SHARED_MODE, application_dir, cache_in, logs_of, public_cache, user_dir,
};
pub(crate) use self::leftovers::RetainedFiles;
pub(crate) use self::roots::Roots;
