//! HDFS, through a native client of its RPC and data transfer protocols.

use std::io::{self, Read, Write};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::{Stream, StreamExt};

use hdfs_native::file::FileWriter;
use hdfs_native::{Client, ClientBuilder, HdfsError, WriteOptions};
use tokio::runtime::{Builder, Runtime};

use super::file::{FileStatus, TEMP_SUFFIX, WriteContents, invalid, last_part, missing};
use super::retry::{Backoff, ResumingReader};
use super::settings::{BadSetting, StoreSettings};

const DEFAULT_PORT: u16 = 8020;
/// This is longer than a whole round of failovers, so it ends only a call to a server that has gone silent.
const CALL_TIMEOUT: Duration = Duration::from_secs(300);
/// With no other NameNode to fail over to, Hadoop's client tries ten times, a second apart.
const WITHOUT_FAILOVER: [(&str, &str); 2] =
    [("dfs.client.failover.max.attempts", "10"), ("dfs.client.failover.sleep.max.millis", "1000")];
/// The keys that the library reads. Some of them are followed by the names of services and NameNodes.
const LIBRARY_KEYS: [&str; 15] = [
    "dfs.ha.namenodes",
    "dfs.namenode.rpc-address",
    "dfs.client.failover.proxy.provider",
    "dfs.client.failover.resolve-needed",
    "dfs.client.failover.resolver.useFQDN",
    "dfs.client.failover.random.order",
    "dfs.client.failover.max.attempts",
    "dfs.client.failover.sleep.base.millis",
    "dfs.client.failover.sleep.max.millis",
    "dfs.client.socket-timeout",
    "dfs.client.use.datanode.hostname",
    "dfs.client.block.write.replace-datanode-on-failure.enable",
    "dfs.client.block.write.replace-datanode-on-failure.policy",
    "dfs.client.block.write.replace-datanode-on-failure.best-effort",
    "dfs.data.transfer.protection",
];
/// The further keys that [`HdfsOptions`] reads.
const OWN_KEYS: [&str; 4] =
    ["dfs.client.retry.max.attempts", "dfs.replication", "dfs.blocksize", "dfs.block.size"];
/// What a NameNode or a Router throws while it starts, is in safe mode, is overloaded or awaits a DataNode.
const TRANSIENT_EXCEPTIONS: [&str; 4] =
    ["RetriableException", "SafeModeException", "NotReplicatedYetException", "CallQueueOverflowException"];
/// The kind of error for a call that is worth repeating. The library repeats those that reach no NameNode.
const TRANSIENT: io::ErrorKind = io::ErrorKind::ResourceBusy;

/// The process has one runtime, since the library keeps idle connections to DataNodes in a global.
static RUNTIME: LazyLock<io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(1).thread_name("hdfs").enable_all().build());

#[derive(Debug)]
pub(super) struct Hdfs {
    client: Client,
    options: HdfsOptions,
}

/// The HDFS settings that Mohair applies itself, because the library does not read them.
#[derive(Debug)]
struct HdfsOptions {
    backoff: Backoff,
    /// The replication of new files. `None` leaves the choice to the NameNode.
    replication: Option<u32>,
    block_bytes: Option<u64>,
}

struct Reader<S> {
    packets: S,
    packet: Bytes,
    left: usize,
}

struct Writer(FileWriter);

pub(super) fn reads(key: &str) -> bool {
    OWN_KEYS.contains(&key) || is_library_key(key)
}

fn is_library_key(key: &str) -> bool {
    LIBRARY_KEYS.iter().any(|known| key.starts_with(known))
}

pub(super) fn check(settings: &StoreSettings) -> Result<(), BadSetting> {
    HdfsOptions::new(settings).map(drop)
}

impl HdfsOptions {
    fn new(settings: &StoreSettings) -> Result<Self, BadSetting> {
        let retries = number(settings, "dfs.client.retry.max.attempts")?.unwrap_or(10);
        let first_pause_ms = number(settings, "dfs.client.failover.sleep.base.millis")?.unwrap_or(500);
        Ok(Self {
            backoff: Backoff::new(retries, Duration::from_millis(first_pause_ms)),
            replication: number(settings, "dfs.replication")?,
            block_bytes: number(settings, "dfs.blocksize")?.or(number(settings, "dfs.block.size")?),
        })
    }
}

/// Reads a number. As in Hadoop, a suffix from `k` to `e` multiplies it by a power of 1024.
fn number<T: TryFrom<u64>>(settings: &StoreSettings, key: &str) -> Result<Option<T>, BadSetting> {
    let Some(text) = settings.get(key).map(str::to_ascii_lowercase) else { return Ok(None) };
    let suffixes = ["", "k", "m", "g", "t", "p", "e"].into_iter().zip(0..);
    let scaled =
        |(suffix, power)| text.strip_suffix(suffix)?.parse::<u64>().ok()?.checked_mul(1024_u64.pow(power));
    let number = suffixes.filter_map(scaled).find_map(|number| number.try_into().ok());
    number.map(Some).ok_or_else(|| BadSetting {
        key: key.to_owned(),
        problem: format!("{text:?} is not a number in range"),
        fix: "write a whole number, or a size such as 128m".to_owned(),
    })
}

impl Hdfs {
    pub(super) fn new(settings: &StoreSettings, authority: &str) -> io::Result<Self> {
        if authority.is_empty() {
            return Err(invalid("it names no NameNode; write hdfs://HOST:PORT/PATH, or set fs.defaultFS"));
        }
        let mut values = settings.values.clone();
        values.retain(|key, _| is_library_key(key));
        let (host, port) = authority.rsplit_once(':').unwrap_or((authority, ""));
        let url = if let Some(names) = values.get_mut(&format!("dfs.ha.namenodes.{host}")) {
            names.retain(|letter| !letter.is_whitespace());
            format!("hdfs://{host}")
        } else {
            for (key, value) in WITHOUT_FAILOVER {
                values.entry(key.to_owned()).or_insert_with(|| value.to_owned());
            }
            if port.is_empty() {
                format!("hdfs://{host}:{DEFAULT_PORT}")
            } else {
                format!("hdfs://{authority}")
            }
        };
        // The settings have been read already. Without a directory, the library would read files of its own.
        let mut builder = ClientBuilder::new().with_config_dir("/dev/null").with_config(values).with_url(url);
        if let Some(user) = &settings.user {
            builder = builder.with_user(user);
        }
        let client = builder.with_io_runtime(runtime()?.handle().clone()).build().map_err(explain)?;
        Ok(Self { client, options: HdfsOptions::new(settings)? })
    }

    pub(super) fn status(&self, path: &str) -> io::Result<FileStatus> {
        self.retry(|| call(self.client.get_file_info(path))).map(status)
    }

    pub(super) fn list(&self, path: &str) -> io::Result<Vec<FileStatus>> {
        Ok(self.retry(|| call(self.client.list_status(path, false)))?.into_iter().map(status).collect())
    }

    pub(super) fn read_from(self: &Arc<Self>, path: &str, offset: u64) -> io::Result<Box<dyn Read>> {
        let hdfs = self.clone();
        let path = path.to_owned();
        let open_at = move |offset| {
            let file = hdfs.retry(|| call(hdfs.client.read(&path)))?;
            let start = usize::try_from(offset).unwrap_or(usize::MAX).min(file.file_length());
            let left = file.file_length() - start;
            let packets = Box::pin(file.read_range_stream(start, left));
            Ok(Box::new(Reader { packets, packet: Bytes::new(), left }) as Box<dyn Read>)
        };
        Ok(Box::new(ResumingReader::open(offset, self.options.backoff, open_at)?))
    }

    /// Writes a file. The library's writer cannot continue after an error, so a retry starts the file again.
    pub(super) fn write(&self, path: &str, mode: u32, fill: WriteContents) -> io::Result<()> {
        let temporary = format!("{path}{TEMP_SUFFIX}");
        let options = WriteOptions {
            block_size: self.options.block_bytes,
            replication: self.options.replication,
            permission: mode,
            overwrite: true,
            create_parent: false,
        };
        self.retry(|| {
            let mut writer = Writer(call(self.client.create(&temporary, &options))?);
            fill(&mut writer)?;
            call(writer.0.close())
        })?;
        self.retry(|| call(self.client.rename(&temporary, path, true)))
    }

    pub(super) fn make_dir(&self, path: &str, mode: u32) -> io::Result<()> {
        self.retry(|| call(self.client.mkdirs(path, mode, false)))
    }

    pub(super) fn set_group(&self, path: &str, group: &str) -> io::Result<()> {
        self.retry(|| call(self.client.set_owner(path, None, Some(group))))
    }

    pub(super) fn remove_dir(&self, path: &str) -> io::Result<()> {
        self.retry(|| call(self.client.delete(path, true))).map(drop)
    }

    fn retry<T>(&self, attempt: impl Fn() -> io::Result<T>) -> io::Result<T> {
        let mut backoff = self.options.backoff;
        loop {
            match attempt() {
                Err(error) if error.kind() == TRANSIENT => backoff.wait(error)?,
                result => return result,
            }
        }
    }
}

impl<S: Stream<Item = hdfs_native::Result<Bytes>> + Unpin> Read for Reader<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.packet.is_empty() && self.left > 0 {
            let next = call(async { self.packets.next().await.transpose() })?;
            self.packet = next.ok_or_else(|| io::Error::other("HDFS lacks some of its blocks"))?;
            self.left = self.left.saturating_sub(self.packet.len());
        }
        (&mut self.packet).reader().read(buffer)
    }
}

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        call(self.0.write_bytes(Bytes::copy_from_slice(bytes)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn runtime() -> io::Result<&'static Runtime> {
    RUNTIME.as_ref().map_err(|error| io::Error::other(format!("cannot start a thread: {error}")))
}

fn call<T>(future: impl Future<Output = hdfs_native::Result<T>>) -> io::Result<T> {
    let result = runtime()?.block_on(async { tokio::time::timeout(CALL_TIMEOUT, future).await });
    result
        .map_err(|_| io::Error::new(io::ErrorKind::TimedOut, "HDFS has stopped answering"))?
        .map_err(explain)
}

fn explain(error: HdfsError) -> io::Error {
    match error {
        HdfsError::FileNotFound(_) => missing(),
        HdfsError::IOError(error) => io::Error::other(format!("cannot reach HDFS: {error}")),
        HdfsError::RPCError(class, text) | HdfsError::FatalRPCError(class, text) => {
            let kind = match class.rsplit('.').next() {
                Some("FileNotFoundException") => return missing(),
                Some("AccessControlException") => io::ErrorKind::PermissionDenied,
                Some(name) if TRANSIENT_EXCEPTIONS.contains(&name) => TRANSIENT,
                _ => io::ErrorKind::Other,
            };
            // Only the first line is kept, since the rest is a stack trace.
            io::Error::new(kind, format!("HDFS says: {}", text.lines().next().unwrap_or(&class)))
        }
        HdfsError::DataTransferError(why) => io::Error::new(TRANSIENT, format!("a DataNode failed: {why}")),
        other => io::Error::other(other.to_string()),
    }
}

fn status(file: hdfs_native::client::FileStatus) -> FileStatus {
    FileStatus {
        name: last_part(&file.path),
        is_dir: file.isdir,
        bytes: file.length as u64,
        modified_ms: Some(file.modification_time.cast_signed()),
        mode: file.permission.into(),
    }
}
