//! Who is calling.

use std::net::IpAddr;
use std::sync::Arc;

use crate::Denied;

/// The longest name of a file, and so of a user.
pub(crate) const USER_NAME_BYTES_MAX: usize = 255;
/// How much of an invalid name is quoted back to its sender.
const QUOTED_CHARS_MAX: usize = 64;

/// A user on whose behalf a call is made, like Hadoop's `UserGroupInformation`.
///
/// The RPC server makes one for each connection, and the HTTP server one for each request. A handler gives it
/// to the daemon's `Authorizer` to learn the user's [`Rights`](crate::Rights).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Caller {
    /// A name that has passed [`check_user_name`].
    pub user: Arc<str>,
    pub address: IpAddr,
    pub method: AuthMethod,
}

/// How a caller's name was established.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AuthMethod {
    /// The caller gave no name, and goes by `hadoop.http.staticuser.user`. Only web ports allow this.
    #[default]
    Anonymous,
    /// The caller stated a name without proof, as in Hadoop's `simple` mode.
    Simple,
}

impl Caller {
    pub fn new(user: &str, address: IpAddr, method: AuthMethod) -> Result<Self, Denied> {
        check_user_name(user)?;
        Ok(Self { user: user.into(), address, method })
    }
}

/// Refuses a name that is not safe as a directory's name, since every node makes a directory for each user.
pub fn check_user_name(name: &str) -> Result<(), Denied> {
    if matches!(name, "" | "." | "..")
        || name.len() > USER_NAME_BYTES_MAX
        || name.contains(|character: char| character == '/' || character.is_control())
    {
        return Err(Denied::InvalidName(name.chars().take(QUOTED_CHARS_MAX).collect()));
    }
    Ok(())
}

/// The owner rule: a daemon that has an `owner_uid` serves only that user's processes on its own machine.
///
/// `peer_uid` comes from the kernel, so unlike a name it cannot be forged. It is `None` for a remote peer.
pub fn check_owner(owner_uid: Option<u32>, peer_uid: Option<u32>, address: IpAddr) -> Result<(), Denied> {
    match owner_uid {
        Some(owner_uid) if peer_uid != Some(owner_uid) => {
            let peer = peer_uid.map_or_else(|| address.to_string(), |uid| format!("uid {uid}"));
            Err(Denied::NotClusterOwner { owner_uid, peer })
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_must_be_usable_as_a_directory() {
        for name in ["ann", "dr.who", "ann@EXAMPLE.COM", &"a".repeat(255)] {
            assert_eq!(check_user_name(name), Ok(()));
        }
        for name in ["", ".", "..", "a/b", "a\0", "a\n", &"a".repeat(256)] {
            assert!(check_user_name(name).is_err(), "{name:?}");
        }
    }

    #[test]
    fn a_daemon_with_an_owner_refuses_other_users_and_other_machines() {
        let address = IpAddr::from([192, 0, 2, 1]);
        assert_eq!(check_owner(None, None, address), Ok(()));
        assert_eq!(check_owner(Some(7), Some(7), address), Ok(()));
        let refusal = |peer_uid| check_owner(Some(7), peer_uid, address).unwrap_err().to_string();
        assert!(refusal(Some(0)).contains("came from uid 0"));
        assert!(refusal(None).contains("came from 192.0.2.1"));
    }
}
