//! What systemd needs of a daemon. Without systemd, nothing here has an effect.

use std::env;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// Tells systemd that the daemon is ready, which lets `systemctl start` return. Call it once the ports are
/// open.
pub fn announce_ready() {
    let Some(path) = env::var_os("NOTIFY_SOCKET") else { return };
    let address = match path.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(&path),
    };
    if let Err(error) =
        address.and_then(|address| UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address))
    {
        tracing::warn!("cannot tell systemd at {} that the daemon is ready: {error}", path.display());
    }
}

/// Whether stderr leads to the journal. `JOURNAL_STREAM` alone does not say so, since a child with a
/// redirected stderr inherits it.
pub fn is_stderr_the_journal() -> bool {
    let stream = std::fs::metadata("/proc/self/fd/2").map(|file| format!("{}:{}", file.dev(), file.ino()));
    stream.is_ok_and(|stream| env::var("JOURNAL_STREAM") == Ok(stream))
}
