//! How a method's messages are written and read.

use std::fmt;
use std::marker::PhantomData;

use bytes::Bytes;
use prost::Message;

use crate::metered::{self, Undecodable};

pub type Read<M> = fn(&mut Bytes, usize) -> Result<(M, usize), Undecodable>;

/// The functions that write and read one type of message.
///
/// They are pointers in place of a trait bound so that their code is compiled once, in this crate, which is
/// optimized for speed.
pub(crate) struct Codec<M> {
    pub length: fn(&M) -> usize,
    /// Appends the message, without its length.
    pub write: fn(&M, &mut Vec<u8>),
    /// Decodes the next message, as [`metered::take`] does.
    pub read: Read<M>,
}

/// A message that is written a part at a time: protobuf joins messages that follow each other.
///
/// A reply with thousands of containers is then never in memory as thousands of small allocations.
#[derive(Debug)]
pub struct Parts<M> {
    pub(crate) bytes: Vec<u8>,
    of: PhantomData<fn(M)>,
}

impl<M: Message + Default> Codec<M> {
    pub const fn new() -> Self {
        Self {
            length: M::encoded_len,
            write: |message, bytes| message.encode_raw(bytes),
            read: metered::take,
        }
    }
}

impl Codec<Bytes> {
    /// The codec for a message that is already written, or that is left unread.
    pub const RAW: Self = Self {
        length: Bytes::len,
        write: |message, bytes| bytes.extend_from_slice(message),
        read: metered::take_raw,
    };
}

impl<M> Codec<M> {
    pub fn begin(self, first: &M, bytes_to_follow: usize) -> Parts<M> {
        let mut bytes = Vec::with_capacity((self.length)(first) + bytes_to_follow);
        (self.write)(first, &mut bytes);
        Parts { bytes, of: PhantomData }
    }
}

impl<M> Clone for Codec<M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<M> Copy for Codec<M> {}

impl<M> fmt::Debug for Codec<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(std::any::type_name::<M>())
    }
}
