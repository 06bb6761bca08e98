//! Decoding with a limit on the number of fields.
//!
//! An empty message is two bytes on the wire and some hundreds once decoded, so a limit on bytes alone
//! would let a small frame take gigabytes.

use bytes::{Buf, Bytes};
use prost::{DecodeError, Message};

/// The most fields that a request may have. One ask has about twenty.
pub const FIELDS_MAX: usize = 1_000_000;
/// Reading a field moves the cursor twice: past its key, and past its number or its length.
const STEPS_PER_FIELD: usize = 2;
/// These bytes are not a valid key, so the decoder stops when it is given them.
const NO_KEY: [u8; 16] = [0xff; 16];

#[derive(Debug, thiserror::Error)]
pub enum Undecodable {
    #[error(transparent)]
    Malformed(DecodeError),
    #[error("a message is cut short, or is not protobuf")]
    Garbled,
    #[error("a message has more fields than the limit of {0}; send it in several calls")]
    TooManyFields(usize),
}

/// Decodes the next length-delimited message, and says about how many fields it has.
pub fn take<M: Message + Default>(bytes: &mut Bytes, fields_max: usize) -> Result<(M, usize), Undecodable> {
    let mut metered = Metered { bytes, steps: 0, steps_max: fields_max.saturating_mul(STEPS_PER_FIELD) };
    let decoded = M::decode_length_delimited(&mut metered);
    if metered.is_spent() {
        return Err(Undecodable::TooManyFields(fields_max));
    }
    Ok((decoded.map_err(Undecodable::Malformed)?, metered.steps / STEPS_PER_FIELD))
}

/// A buffer that counts the decoder's steps, and makes it fail once they pass the limit.
/// Splits off the next message, which follows its length, without decoding it.
pub fn take_raw(bytes: &mut Bytes, _: usize) -> Result<(Bytes, usize), Undecodable> {
    let length = prost::decode_length_delimiter(&mut *bytes).map_err(Undecodable::Malformed)?;
    if length > bytes.len() {
        return Err(Undecodable::Garbled);
    }
    Ok((bytes.split_to(length), 1))
}

struct Metered<'a> {
    bytes: &'a mut Bytes,
    steps: usize,
    steps_max: usize,
}

impl Metered<'_> {
    fn is_spent(&self) -> bool {
        self.steps > self.steps_max
    }
}

impl Buf for Metered<'_> {
    #[inline]
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        if self.is_spent() { &NO_KEY[..NO_KEY.len().min(self.bytes.len())] } else { self.bytes }
    }

    #[inline]
    fn advance(&mut self, count: usize) {
        self.steps += 1;
        self.bytes.advance(count);
    }

    fn copy_to_bytes(&mut self, length: usize) -> Bytes {
        self.bytes.split_to(length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proto::AllocateRequest;

    #[test]
    fn decoding_stops_at_the_limit_and_not_at_the_end() {
        let request = AllocateRequest { ask: vec![Default::default(); 1000], ..Default::default() };
        let whole = Bytes::from(request.encode_length_delimited_to_vec());
        assert_eq!(take(&mut whole.clone(), 1001).unwrap(), (request, 1000));
        let mut rest = whole.clone();
        assert!(matches!(take::<AllocateRequest>(&mut rest, 100), Err(Undecodable::TooManyFields(100))));
        assert!(rest.len() > whole.len() * 8 / 10);
    }
}
