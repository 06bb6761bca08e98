//! The store's backend on ZooKeeper, which keeps each record in a znode.
//!
//! `records/<xx>/<name>` holds a record. The bucket `xx` comes from a checksum of the name, so that each
//! listing fits in one reply. A record too large for one request is first written in parts, as
//! `<name>.<stem>.<n>`, and its own znode then only points at them. A record therefore changes in one step,
//! and a crash leaves at worst some orphaned parts.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tokio::runtime::Handle;
use zookeeper_client::{Acl, Error, MultiWriter};

use crate::store::{self, Backend, Changes};
use crate::zookeeper::{Ensemble, FENCE, FencedWriter, LEASE, WriteError};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
/// The start of a pointer, whose whole text is `mohair-parts <stem> <count>`.
const POINTER: &str = "mohair-parts ";
/// Requests stay this small so that a renewal of the lease never waits long behind one.
const REQUEST_BYTES_MAX: usize = 512 << 10;
/// What an operation takes in a request besides its path, data and ACL.
const OVERHEAD_BYTES: usize = 64;
const READS_AT_ONCE: usize = 512;

#[derive(Debug)]
pub struct ZooKeeperBackend {
    fence: FencedWriter,
    ensemble: Arc<Ensemble>,
    runtime: Handle,
    buckets: HashSet<String>,
    /// The path of every record, with those of its parts.
    known: HashMap<String, Vec<String>>,
    /// Parts that no record points at.
    orphans: BTreeSet<String>,
    /// Counts transactions and large records, to give each a name.
    serial: u64,
}

#[derive(Debug)]
enum Step {
    Bucket,
    Part(Bytes),
    /// Writes a record. If the data is a pointer, the list has the paths of its parts.
    Put(Bytes, Vec<String>),
    Delete,
}

type Steps = Vec<(String, Step)>;

impl ZooKeeperBackend {
    /// Must be called within the runtime that drives the ZooKeeper session.
    pub fn new(fence: FencedWriter, ensemble: Arc<Ensemble>) -> Self {
        Self {
            fence,
            ensemble,
            runtime: Handle::current(),
            buckets: HashSet::new(),
            known: HashMap::new(),
            orphans: BTreeSet::new(),
            serial: 0,
        }
    }

    async fn read_all(&mut self) -> Result<Vec<(String, Bytes)>, Error> {
        let client = &self.fence.client;
        let top = self.ensemble.path("records");
        let buckets = match client.list_children(&top).await {
            Err(Error::NoNode) => return Ok(Vec::new()),
            names => names?.iter().map(|name| format!("{top}/{name}")).collect::<Vec<_>>(),
        };
        let listings = pipelined(buckets.iter().map(|bucket| client.list_children(bucket))).await?;
        let paths = buckets
            .iter()
            .zip(&listings)
            .flat_map(|(bucket, names)| names.iter().map(move |name| (format!("{bucket}/{name}"), name)));
        let paths: Vec<_> = paths.collect();
        let contents = pipelined(paths.iter().map(|(path, _)| client.get_data(path))).await?;
        let (parts, heads): (Vec<_>, Vec<_>) =
            paths.into_iter().zip(contents).partition(|((_, name), _)| name.contains('.'));
        let mut parts: HashMap<_, _> = parts.into_iter().map(|((path, _), (data, _))| (path, data)).collect();

        let mut records = Vec::with_capacity(heads.len());
        for ((path, name), (mut data, _)) in heads {
            // If a part is missing, the pointer is returned as the record, which the store then finds
            // damaged.
            let own = parts_named_by(&path, &data, &parts).unwrap_or_default();
            if !own.is_empty() {
                data = own.iter().filter_map(|part| parts.remove(part)).collect::<Vec<_>>().concat();
            }
            records.push((percent_decode_str(name).decode_utf8_lossy().into_owned(), data.into()));
            self.known.insert(path, own);
        }
        self.orphans = parts.into_keys().collect();
        self.buckets = buckets.into_iter().chain([top]).collect();
        self.apply_acl_if_open().await?;
        Ok(records)
    }

    /// Applies the configured ACL to a tree that is still open to anyone. An ACL binds only the znodes that
    /// are created with it, so an older tree would otherwise stay open.
    async fn apply_acl_if_open(&self) -> Result<(), Error> {
        let client = &self.fence.client;
        let Ensemble { acl, root, .. } = &*self.ensemble;
        let is_open = |acl: &[Acl]| acl.iter().any(|entry| entry.scheme() == "world");
        if is_open(acl) || !is_open(&client.get_acl(&root.value).await?.0) {
            return Ok(());
        }
        let own = [LEASE, FENCE].map(|name| self.ensemble.path(name));
        let records = self.known.iter().flat_map(|(path, parts)| parts.iter().chain([path]));
        let paths = records.chain(&self.orphans).chain(&self.buckets).chain(&own);
        pipelined(paths.map(|path| client.set_acl(path, acl, None))).await?;
        // The root comes last, because its ACL is the sign that the others are done.
        client.set_acl(&root.value, acl, None).await.map(drop)
    }

    async fn write_all(&mut self, changes: &Changes) -> Result<(), WriteError> {
        let steps = self.plan(changes);
        self.delete_orphans().await?;
        self.run(steps).await?;
        self.delete_orphans().await
    }

    async fn delete_orphans(&mut self) -> Result<(), WriteError> {
        self.run(self.orphans.iter().map(|path| (path.clone(), Step::Delete)).collect()).await
    }

    fn plan(&mut self, changes: &Changes) -> Steps {
        let top = self.ensemble.path("records");
        let part_bytes = self.request_bytes();
        let mut new_buckets = BTreeSet::new();
        let mut steps = Steps::new();
        for (name, contents) in changes {
            let bucket = format!("{top}/{:02x}", crc32fast::hash(name.as_bytes()) as u8);
            let path = format!("{bucket}/{}", utf8_percent_encode(name, ESCAPED));
            let Some(contents) = contents else {
                steps.extend(self.known.contains_key(&path).then_some((path, Step::Delete)));
                continue;
            };
            if !self.buckets.contains(&bucket) {
                new_buckets
                    .extend([top.clone(), bucket].into_iter().filter(|path| !self.buckets.contains(path)));
            }
            if contents.len() <= part_bytes && !contents.starts_with(POINTER.as_bytes()) {
                steps.push((path, Step::Put(contents.clone(), Vec::new())));
                continue;
            }
            let stem = self.new_name();
            let mut parts = Vec::new();
            for (number, chunk) in contents.chunks(part_bytes).enumerate() {
                parts.push(format!("{path}.{stem}.{number}"));
                steps.push((parts[number].clone(), Step::Part(contents.slice_ref(chunk))));
            }
            steps.push((path, Step::Put(format!("{POINTER}{stem} {}", parts.len()).into(), parts)));
        }
        new_buckets.into_iter().map(|bucket| (bucket, Step::Bucket)).chain(steps).collect()
    }

    /// Carries out `steps` in order, in as few transactions as they fit in.
    async fn run(&mut self, mut steps: Steps) -> Result<(), WriteError> {
        let acl_bytes: usize =
            self.ensemble.acl.iter().map(|entry| 12 + entry.scheme().len() + entry.id().len()).sum();
        while !steps.is_empty() {
            let totals = steps.iter().scan(0, |total, (path, step)| {
                *total += OVERHEAD_BYTES + acl_bytes + path.len() + step.data().len();
                Some(*total)
            });
            let count = totals.take_while(|&total| total <= self.request_bytes()).count().max(1);
            let batch = steps.drain(..count).collect::<Steps>();
            let mark = self.new_name();
            let Self { fence, ensemble, known, .. } = self;
            let add = |writer: &mut MultiWriter, (path, step): &(String, Step)| match step {
                Step::Delete => writer.add_delete(path, None),
                Step::Put(data, _) if known.contains_key(path) => writer.add_set_data(path, data, None),
                step => writer.add_create(path, step.data(), &ensemble.persistent()),
            };
            fence
                .write(mark.as_bytes(), |writer| batch.iter().try_for_each(|step| add(writer, step)))
                .await?;
            batch.into_iter().for_each(|(path, step)| self.record_step(path, step));
        }
        Ok(())
    }

    fn record_step(&mut self, path: String, step: Step) {
        match step {
            Step::Bucket => drop(self.buckets.insert(path)),
            Step::Part(_) => drop(self.orphans.insert(path)),
            Step::Put(_, parts) => {
                parts.iter().for_each(|part| _ = self.orphans.remove(part));
                self.orphans.extend(self.known.insert(path, parts).unwrap_or_default());
            }
            Step::Delete => {
                self.orphans.remove(&path);
                self.orphans.extend(self.known.remove(&path).unwrap_or_default());
            }
        }
    }

    /// Returns a name that no ResourceManager has used before, since every takeover changes the fence's
    /// version.
    fn new_name(&mut self) -> String {
        self.serial += 1;
        format!("{:x}-{:x}-{:x}", self.fence.client.session_id().0, self.fence.version, self.serial)
    }

    /// ZooKeeper's limit on a znode really applies to a whole request, so the data may take only half of it.
    fn request_bytes(&self) -> usize {
        (self.ensemble.znode_bytes_max / 2).min(REQUEST_BYTES_MAX)
    }

    fn failure(&self, cause: WriteError) -> store::Error {
        // Someone else has changed the tree. Ending the term makes the next active ResourceManager read it
        // afresh.
        if matches!(cause, WriteError::Fenced | WriteError::Refused(Error::NoNode | Error::NodeExists)) {
            self.fence.lease.revoke();
        }
        store::Error::ZooKeeper { path: self.ensemble.root.value.clone(), cause }
    }
}

impl Backend for ZooKeeperBackend {
    fn load(&mut self) -> Result<Vec<(String, Bytes)>, store::Error> {
        self.runtime.clone().block_on(self.read_all()).map_err(|error| self.failure(error.into()))
    }

    fn commit(&mut self, changes: &Changes) -> Result<(), store::Error> {
        if !self.fence.lease.holds() {
            // Once the lease has ended the runtime may be gone too, and must not be entered.
            return Err(self.failure(WriteError::LeaseEnded));
        }
        self.runtime.clone().block_on(self.write_all(changes)).map_err(|error| self.failure(error))
    }

    fn finished_kept(&self) -> usize {
        self.ensemble.finished_kept
    }
}

impl Step {
    fn data(&self) -> &[u8] {
        match self {
            Self::Part(data) | Self::Put(data, _) => data,
            Self::Bucket | Self::Delete => &[],
        }
    }
}

/// Returns the paths that `data` points at, if it is a pointer and all of them are among `parts`.
fn parts_named_by(path: &str, data: &[u8], parts: &HashMap<String, Vec<u8>>) -> Option<Vec<String>> {
    let (stem, count) = str::from_utf8(data.strip_prefix(POINTER.as_bytes())?).ok()?.split_once(' ')?;
    let part =
        |number: usize| Some(format!("{path}.{stem}.{number}")).filter(|part| parts.contains_key(part));
    (0..count.parse().ok()?).map(part).collect()
}

/// Awaits `requests` in order. A request is sent when its future is made, so many are on their way at once.
async fn pipelined<T>(
    mut requests: impl Iterator<Item = impl Future<Output = Result<T, Error>>>,
) -> Result<Vec<T>, Error> {
    let mut sent = VecDeque::from_iter(requests.by_ref().take(READS_AT_ONCE));
    let mut replies = Vec::new();
    while let Some(reply) = sent.pop_front() {
        replies.push(reply.await?);
        sent.extend(requests.next());
    }
    Ok(replies)
}
