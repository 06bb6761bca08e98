//! Writing and reading single fields of a protobuf message.

use mohair_model::{ApplicationId, ContainerId};

use super::tags::{application_attempt_id, application_id, container_id};

// These are the wire types of protobuf.
const NUMBER: u32 = 0;
const FIXED_64: u32 = 1;
const BYTES: u32 = 2;
const FIXED_32: u32 = 5;

/// Appends fields to a message.
pub trait WriteFields {
    fn varint(&mut self, value: u64);
    fn number(&mut self, tag: u32, value: impl Into<i64>);
    /// Appends a string, or a message that is already written.
    fn bytes(&mut self, tag: u32, bytes: &[u8]);
    /// Appends a field that holds whatever `write` appends.
    fn nested<T>(&mut self, tag: u32, write: impl FnOnce(&mut Self) -> T) -> T;
    /// Appends whatever `write` appends, with its length before it.
    fn delimited<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T;
    fn value(&mut self, tag: u32, value: Value<'_>);
    fn container_id(&mut self, tag: u32, id: ContainerId);
}

impl WriteFields for Vec<u8> {
    #[inline(always)]
    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.push(value as u8);
    }

    #[inline(always)]
    fn number(&mut self, tag: u32, value: impl Into<i64>) {
        self.varint((tag << 3 | NUMBER).into());
        self.varint(value.into().cast_unsigned());
    }

    #[inline(always)]
    fn bytes(&mut self, tag: u32, bytes: &[u8]) {
        self.varint((tag << 3 | BYTES).into());
        self.varint(bytes.len() as u64);
        self.extend_from_slice(bytes);
    }

    #[inline(always)]
    fn nested<T>(&mut self, tag: u32, write: impl FnOnce(&mut Self) -> T) -> T {
        self.varint((tag << 3 | BYTES).into());
        self.delimited(write)
    }

    #[inline(always)]
    fn delimited<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let start = self.len();
        self.push(0);
        let result = write(self);
        let mut length = self.len() - start - 1;
        // A long field moves up to make room for each further byte of its length.
        let mut at = start;
        while length >= 0x80 {
            self[at] = length as u8 | 0x80;
            at += 1;
            length >>= 7;
            self.insert(at, 0);
        }
        self[at] = length as u8;
        result
    }

    fn value(&mut self, tag: u32, value: Value<'_>) {
        match value {
            Value::Number(number) => self.number(tag, number.cast_signed()),
            Value::Bytes(bytes) => self.bytes(tag, bytes),
            Value::Fixed(bytes) => {
                self.varint((tag << 3 | if bytes.len() == 8 { FIXED_64 } else { FIXED_32 }).into());
                self.extend_from_slice(bytes);
            }
        }
    }

    fn container_id(&mut self, tag: u32, id: ContainerId) {
        self.nested(tag, |container| {
            container.nested(container_id::APP_ATTEMPT_ID, |attempt| {
                attempt.nested(application_attempt_id::APPLICATION_ID, |application| {
                    application.number(application_id::ID, id.application().sequence);
                    application.number(application_id::CLUSTER_TIMESTAMP, id.application().cluster_timestamp);
                });
                attempt.number(application_attempt_id::ATTEMPT_ID, id.attempt.number);
            });
            container.number(container_id::ID, id.number);
        });
    }
}

/// The value of one field, as it is on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    Number(u64),
    /// Bytes, a string or a message.
    Bytes(&'a [u8]),
    /// A number of four bytes or eight.
    Fixed(&'a [u8]),
}

/// Calls `visit` with the tag and the value of each field. Gives `None` if the message is malformed, or if
/// `visit` does.
#[inline(always)]
pub fn read<'a>(mut message: &'a [u8], mut visit: impl FnMut(u32, Value<'a>) -> Option<()>) -> Option<()> {
    while !message.is_empty() {
        let key = u32::try_from(take_varint(&mut message)?).ok()?;
        let value = match key & 7 {
            NUMBER => Value::Number(take_varint(&mut message)?),
            BYTES => {
                let length = take_varint(&mut message)?.try_into().ok()?;
                Value::Bytes(message.split_off(..length)?)
            }
            FIXED_64 => Value::Fixed(message.split_off(..8)?),
            FIXED_32 => Value::Fixed(message.split_off(..4)?),
            _ => return None,
        };
        visit(key >> 3, value)?;
    }
    Some(())
}

/// Finds the last field of a message under each of `tags`. Gives `None` if the message is malformed.
#[inline(always)]
pub fn pick<const N: usize>(message: &[u8], tags: [u32; N]) -> Option<[Option<Value<'_>>; N]> {
    let mut values = [None; N];
    read(message, |tag, value| {
        if let Some(index) = tags.iter().position(|&wanted| wanted == tag) {
            values[index] = Some(value);
        }
        Some(())
    })?;
    Some(values)
}

impl<'a> Value<'a> {
    #[inline]
    pub fn bytes(self) -> Option<&'a [u8]> {
        if let Self::Bytes(bytes) = self { Some(bytes) } else { None }
    }

    /// Gives `None` for anything but a number that fits in `T`.
    #[inline]
    pub fn number<T: TryFrom<i64>>(self) -> Option<T> {
        if let Self::Number(number) = self { number.cast_signed().try_into().ok() } else { None }
    }

    /// Reads an id by the same rules as [`WireId::read`](crate::convert::WireId::read).
    pub fn container_id(self) -> Option<ContainerId> {
        let [attempt, number] = pick(self.bytes()?, [container_id::APP_ATTEMPT_ID, container_id::ID])?;
        let [application, attempt] = pick(
            attempt?.bytes()?,
            [application_attempt_id::APPLICATION_ID, application_attempt_id::ATTEMPT_ID],
        )?;
        let [sequence, timestamp] =
            pick(application?.bytes()?, [application_id::ID, application_id::CLUSTER_TIMESTAMP])?;
        let application = ApplicationId { cluster_timestamp: part(timestamp)?, sequence: part(sequence)? };
        Some(ContainerId { attempt: application.attempt(part(attempt)?), number: part(number)? })
    }
}

/// A part of an id is never negative, and is zero if it is left out.
#[inline(always)]
fn part<T: TryFrom<u64>>(value: Option<Value<'_>>) -> Option<T> {
    if let Value::Number(number) = value.unwrap_or(Value::Number(0)) { number.try_into().ok() } else { None }
}

#[inline(always)]
fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    let mut shift = 0;
    loop {
        let &byte = bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f).checked_shl(shift)?;
        if byte < 0x80 {
            return Some(value);
        }
        shift += 7;
    }
}
