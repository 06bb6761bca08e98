//! The frame around every stored record: a CRC-32, the format's version, and then protobuf.

use bytes::{BufMut, Bytes};
use prost::Message;

use super::Error;

/// The version of the stored format. Raise it when an older build would misread what this one writes, and add
/// a sample to the binary's `tests/samples`.
pub const FORMAT: u8 = 1;

const CHECKSUM_BYTES: usize = 4;

pub fn seal(message: &impl Message) -> Bytes {
    let mut sealed = Vec::with_capacity(CHECKSUM_BYTES + 1 + message.encoded_len());
    sealed.put_u32(0);
    sealed.put_u8(FORMAT);
    message.encode_raw(&mut sealed);
    let checksum = crc32fast::hash(&sealed[CHECKSUM_BYTES..]);
    sealed[..CHECKSUM_BYTES].copy_from_slice(&checksum.to_be_bytes());
    sealed.into()
}

/// Checks and decodes a record. The result shares no memory with `sealed`.
pub fn unseal<M: Message + Default>(name: &str, sealed: &[u8]) -> Result<M, Error> {
    match sealed.split_first_chunk::<CHECKSUM_BYTES>() {
        Some((checksum, checked @ [format, body @ ..]))
            if *checksum == crc32fast::hash(checked).to_be_bytes() =>
        {
            if *format > FORMAT {
                let what = format!("the record {name:?}");
                return Err(Error::Newer { what, found: (*format).into(), known: FORMAT.into() });
            }
            M::decode(body).map_err(|error| damaged(name, error))
        }
        _ => Err(damaged(name, "its checksum is wrong")),
    }
}

pub fn damaged(name: &str, fault: impl ToString) -> Error {
    Error::Damaged { what: format!("the record {name:?}"), fault: fault.to_string() }
}
