//! How TFiles encode numbers and text.

use std::io::{self, Read, Write};

/// The short forms of a variable-length number. Each has the count of bytes after the first, the first byte's
/// value when the number's top part is zero, and how far from zero that part may be.
const SHORT_FORMS: [(usize, i64, i64); 3] = [(1, -52, 20), (2, -88, 16), (3, -112, 8)];
const SMALLEST_IN_ONE_BYTE: i64 = -32;
/// In the long form, the first byte is this plus the number of bytes that follow.
const LONG_FORM: i64 = -129;
/// Names in an index are short, so a longer one is damage.
const NAME_BYTES_MAX: u64 = 64 << 10;

pub(super) fn write_number(out: &mut (impl Write + ?Sized), number: i64) -> io::Result<()> {
    let short = SHORT_FORMS.into_iter().find_map(|(count, zero, reach)| {
        let top = number >> (8 * count);
        (-reach..reach).contains(&top).then_some((zero + top, count))
    });
    let (first, count) = match number {
        SMALLEST_IN_ONE_BYTE..128 => (number, 0),
        _ => short.unwrap_or((LONG_FORM + 8, 8)),
    };
    out.write_all(&[first as u8])?;
    out.write_all(&number.to_be_bytes()[8 - count..])
}

pub(super) fn read_number(bytes: &mut impl Read) -> io::Result<i64> {
    let mut next = || read_array(bytes).map(|[byte]| byte);
    let first = i64::from(next()?.cast_signed());
    let short = SHORT_FORMS.into_iter().find(|(_, zero, reach)| first >= zero - reach);
    let (top, count) = match short {
        _ if first >= SMALLEST_IN_ONE_BYTE => return Ok(first),
        Some((count, zero, _)) => (first - zero, count),
        None => (i64::from(next()?.cast_signed()), (first - LONG_FORM - 1) as usize),
    };
    (0..count).try_fold(top, |number, _| Ok(number << 8 | i64::from(next()?)))
}

pub(super) fn write_size(out: &mut (impl Write + ?Sized), size: u64) -> io::Result<()> {
    write_number(out, size.cast_signed())
}

pub(super) fn read_size(bytes: &mut impl Read) -> io::Result<u64> {
    read_number(bytes)?.try_into().map_err(|_| damaged("a size is negative"))
}

/// Writes `name` after its length.
pub(super) fn write_name(out: &mut (impl Write + ?Sized), name: &[u8]) -> io::Result<()> {
    write_size(out, name.len() as u64)?;
    out.write_all(name)
}

pub(super) fn read_name(bytes: &mut impl Read) -> io::Result<Vec<u8>> {
    match read_size(bytes)? {
        length @ ..=NAME_BYTES_MAX => read_bytes(bytes, length as usize),
        _ => Err(damaged("a name is too long")),
    }
}

/// Writes `text` as Java's `writeUTF` does.
pub(super) fn write_text(out: &mut (impl Write + ?Sized), text: &str) -> io::Result<()> {
    let bytes = cesu8::to_java_cesu8(text);
    let length = u16::try_from(bytes.len()).map_err(|_| io::Error::other("a name is too long"))?;
    out.write_all(&length.to_be_bytes())?;
    out.write_all(&bytes)
}

pub(super) fn read_text(bytes: &mut impl Read) -> io::Result<String> {
    let length = u16::from_be_bytes(read_array(bytes)?);
    let text = read_bytes(bytes, length.into())?;
    Ok(cesu8::from_java_cesu8(&text).map_err(|_| damaged("a name is not text"))?.into_owned())
}

pub(super) fn read_array<const LENGTH: usize>(bytes: &mut impl Read) -> io::Result<[u8; LENGTH]> {
    let mut array = [0; LENGTH];
    bytes.read_exact(&mut array).map(|()| array)
}

fn read_bytes(bytes: &mut impl Read, length: usize) -> io::Result<Vec<u8>> {
    let mut read = vec![0; length];
    bytes.read_exact(&mut read).map(|()| read)
}

pub(super) fn damaged(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("it is damaged: {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_at_the_edges_of_every_form_come_back() {
        let edges = (0..63).map(|shift| 1 << shift).chain([20 << 8, i64::MAX]);
        for number in edges.flat_map(|edge: i64| [edge, edge - 1, -edge, -edge - 1]) {
            let mut bytes = Vec::new();
            write_number(&mut bytes, number).unwrap();
            let mut rest = &bytes[..];
            assert_eq!((read_number(&mut rest).unwrap(), rest.len()), (number, 0));
        }
        // Hadoop writes the long form with as few bytes as will do.
        assert_eq!(read_number(&mut &[0x83, 0x7f, 0, 0, 1][..]).unwrap(), 0x7f00_0001);
    }
}
