//! Hadoop's TFile: blocks of records, each a key and a value of any length, and then their indexes.
//!
//! ```text
//! magic | blocks of records | named blocks | table of the named blocks | its offset, version, magic
//! ```

use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};

use flate2::Compression;
use flate2::read::ZlibDecoder;
use flate2::write::ZlibEncoder;

use super::encoding::*;
use crate::store::StorePath;

const MAGIC: [u8; 16] = 0xd111_d368_91b5_d7b6_39df_4140_92ba_e150_u128.to_be_bytes();
/// Version 1.0, of both the block layout and the record layout.
const VERSION: [u8; 4] = [0, 1, 0, 0];
const TRAILER_BYTES: u64 = 8 + 4 + 16;
const BLOCK_INDEX: &[u8] = b"data:BCFile.index";
const KEY_INDEX: &[u8] = b"data:TFile.index";
const SUMMARY: &[u8] = b"data:TFile.meta";
const PLAIN: &[u8] = b"none";
/// Despite its name, this codec is zlib's format and not gzip's.
const DEFLATED: &[u8] = b"gz";
const CHUNK_BYTES: usize = 64 << 10;
const BLOCKS_MAX: u64 = 1 << 22;

/// The position and size of one block.
#[derive(Clone, Copy)]
struct Region {
    offset: u64,
    stored_bytes: u64,
    raw_bytes: u64,
}

/// Writes a TFile: call [`Self::record`] for each record, and then [`Self::finish`]. Each record gets its own
/// block, so only the keys are kept in memory.
pub(super) struct Writer<W> {
    out: CountingWriter<W>,
    codec: &'static [u8],
    records: Vec<(Vec<u8>, Region)>,
}

struct CountingWriter<W> {
    out: W,
    bytes: u64,
}

/// Writes a value as a series of chunks. Each chunk but the last has its length negated.
struct ChunkWriter<W>(W);

struct ChunkReader<R> {
    bytes: R,
    left: u64,
    is_last: bool,
}

impl<W: Write> Writer<W> {
    pub(super) fn new(out: W, compresses: bool) -> io::Result<Self> {
        let mut out = CountingWriter { out, bytes: 0 };
        out.write_all(&MAGIC)?;
        Ok(Self { out, codec: if compresses { DEFLATED } else { PLAIN }, records: Vec::new() })
    }

    pub(super) fn record(
        &mut self,
        key: Vec<u8>,
        value: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<()> {
        let region = self.block(self.codec, |out| {
            write_name(out, &key)?;
            let mut chunks = BufWriter::with_capacity(CHUNK_BYTES, ChunkWriter(out));
            value(&mut chunks)?;
            write_number(chunks.into_inner().map_err(io::IntoInnerError::into_error)?.0, 0)
        })?;
        self.records.push((key, region));
        Ok(())
    }

    pub(super) fn finish(mut self) -> io::Result<W> {
        let records = std::mem::take(&mut self.records);
        let codec = self.codec;
        let summary = self.block(PLAIN, |out| {
            out.write_all(&VERSION)?;
            write_size(out, records.len() as u64)?;
            // The comparator's name is empty, since the keys are not sorted.
            write_name(out, b"")
        })?;
        let keys = self.block(PLAIN, |out| write_key_index(out, &records))?;
        let blocks = self.block(PLAIN, |out| {
            write_name(out, codec)?;
            write_size(out, records.len() as u64)?;
            records.iter().try_for_each(|(_, region)| region.write(out))
        })?;

        let table_offset = self.out.bytes;
        let out = &mut self.out;
        let table = [(BLOCK_INDEX, blocks), (KEY_INDEX, keys), (SUMMARY, summary)];
        write_size(out, table.len() as u64)?;
        for (name, region) in table {
            write_name(out, name)?;
            write_name(out, PLAIN)?;
            region.write(out)?;
        }
        out.write_all(&[&table_offset.to_be_bytes()[..], &VERSION, &MAGIC].concat())?;
        Ok(self.out.out)
    }

    fn block(
        &mut self,
        codec: &[u8],
        fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<Region> {
        let offset = self.out.bytes;
        let raw_bytes = if codec == DEFLATED {
            let mut encoder = ZlibEncoder::new(&mut self.out, Compression::default());
            fill(&mut encoder)?;
            encoder.try_finish()?;
            encoder.total_in()
        } else {
            fill(&mut self.out)?;
            self.out.bytes - offset
        };
        Ok(Region { offset, stored_bytes: self.out.bytes - offset, raw_bytes })
    }
}

/// Writes the key index: the file's first key, and then each block's last key and its number of records.
fn write_key_index(out: &mut dyn Write, records: &[(Vec<u8>, Region)]) -> io::Result<()> {
    let Some((first, _)) = records.first() else { return write_size(out, 0) };
    let mut entry = Vec::new();
    write_name(&mut entry, first)?;
    write_name(out, &entry)?;
    for (key, _) in records {
        entry.clear();
        write_name(&mut entry, key)?;
        write_size(&mut entry, 1)?;
        write_name(out, &entry)?;
    }
    Ok(())
}

/// Calls `each` with the key and the value of every record, reading the blocks from one stream.
pub(super) fn read(
    file: &StorePath,
    file_bytes: u64,
    mut each: impl FnMut(&[u8], &mut dyn BufRead) -> io::Result<()>,
) -> io::Result<()> {
    let (codec, regions) = read_block_index(file, file_bytes)?;
    let mut stream = file.read_from(0)?;
    let mut position = 0;
    for region in regions {
        let gap = region.offset.checked_sub(position).ok_or_else(|| damaged("its blocks overlap"))?;
        skip(stream.by_ref().take(gap))?;
        let mut stored = stream.by_ref().take(region.stored_bytes);
        let mut block = BufReader::with_capacity(CHUNK_BYTES, decoded(&codec, &mut stored)?);
        while !block.fill_buf()?.is_empty() {
            let key = read_name(&mut block)?;
            let mut value = BufReader::new(ChunkReader { bytes: &mut block, left: 0, is_last: false });
            each(&key, &mut value)?;
            skip(value)?;
        }
        drop(block);
        skip(&mut stored)?;
        if stored.limit() > 0 {
            return Err(damaged("a block runs past its end"));
        }
        position = region.offset.saturating_add(region.stored_bytes);
    }
    Ok(())
}

fn read_block_index(file: &StorePath, file_bytes: u64) -> io::Result<(Vec<u8>, Vec<Region>)> {
    let foreign =
        || io::Error::new(io::ErrorKind::InvalidData, "it is cut short, or is not in the TFile format");
    let mut trailer = file.read_from(file_bytes.checked_sub(TRAILER_BYTES).ok_or_else(foreign)?)?;
    let table_offset = u64::from_be_bytes(read_array(&mut trailer)?);
    let version: [u8; 4] = read_array(&mut trailer)?;
    if read_array(&mut trailer)? != MAGIC || version[..2] != VERSION[..2] {
        return Err(foreign());
    }
    let mut table = file.read_from(table_offset)?;
    for _ in 0..read_size(&mut table)? {
        let name = read_name(&mut table)?;
        let codec = read_name(&mut table)?;
        let region = Region::read(&mut table)?;
        if name == BLOCK_INDEX {
            let mut index =
                BufReader::new(decoded(&codec, file.read_from(region.offset)?.take(region.stored_bytes))?);
            let codec = read_name(&mut index)?;
            let count = read_size(&mut index)?;
            if count > BLOCKS_MAX {
                return Err(damaged("it has too many blocks"));
            }
            return Ok((codec, (0..count).map(|_| Region::read(&mut index)).collect::<Result<_, _>>()?));
        }
    }
    Err(damaged("it has no index"))
}

fn decoded<'a>(codec: &[u8], stored: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    match codec {
        PLAIN => Ok(Box::new(stored)),
        DEFLATED => Ok(Box::new(ZlibDecoder::new(stored))),
        other => {
            Err(io::Error::other(format!("its compression, {}, is not supported", other.escape_ascii())))
        }
    }
}

pub(super) fn skip(mut bytes: impl Read) -> io::Result<()> {
    io::copy(&mut bytes, &mut io::sink()).map(drop)
}

impl Region {
    fn write(self, out: &mut dyn Write) -> io::Result<()> {
        [self.offset, self.stored_bytes, self.raw_bytes]
            .into_iter()
            .try_for_each(|size| write_size(out, size))
    }

    fn read(bytes: &mut impl Read) -> io::Result<Self> {
        Ok(Self { offset: read_size(bytes)?, stored_bytes: read_size(bytes)?, raw_bytes: read_size(bytes)? })
    }
}

impl<W: Write> Write for CountingWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes).inspect(|&count| self.bytes += count as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

impl<W: Write> Write for ChunkWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK_BYTES)];
        if !chunk.is_empty() {
            write_number(&mut self.0, -(chunk.len() as i64))?;
        }
        self.0.write_all(chunk).map(|()| chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl<R: Read> Read for ChunkReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.left == 0 && !self.is_last {
            let length = read_number(&mut self.bytes)?;
            self.left = length.unsigned_abs();
            self.is_last = length >= 0;
        }
        let count = self.bytes.by_ref().take(self.left).read(buffer)?;
        if count == 0 && self.left > 0 && !buffer.is_empty() {
            return Err(damaged("a record runs past its block"));
        }
        self.left -= count as u64;
        Ok(count)
    }
}
