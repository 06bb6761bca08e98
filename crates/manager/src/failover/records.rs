//! The store's records as znodes.
//!
//! `records/<xx>/<name>` holds a record, where `xx` comes from a checksum of the name: a listing must fit one
//! reply. A record too large for a request is first written as `<name>.<stem>.<n>`, and its own znode then
//! only points at those parts. So a record changes in one step, and a crash leaves at worst some litter.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tokio::runtime::Handle;
use zookeeper_client::{Acl, Error, MultiWriter};

use super::claim::{Claim, WriteError};
use super::election::{FENCE, LEASE};
use super::settings::Ensemble;
use crate::store::{self, Backend, Changes};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
/// Begins `mohair-parts <stem> <count>`.
const POINTER: &str = "mohair-parts ";
/// Small enough that the lease's renewal is never far behind.
const REQUEST_BYTES_MAX: usize = 512 << 10;
/// What an operation takes besides its path, data and ACL.
const OVERHEAD_BYTES: usize = 64;
const READS_AT_ONCE: usize = 512;

#[derive(Debug)]
pub struct Records {
    claim: Claim,
    ensemble: Arc<Ensemble>,
    runtime: Handle,
    folders: HashSet<String>,
    /// The path of every record, with those of its parts.
    known: HashMap<String, Vec<String>>,
    /// Parts that no record points at.
    litter: BTreeSet<String>,
    /// Counts transactions and large records, to give each a name.
    serial: u64,
}

#[derive(Debug)]
enum Step {
    Folder,
    Part(Bytes),
    /// With the paths of its parts.
    Put(Bytes, Vec<String>),
    Delete,
}

type Steps = Vec<(String, Step)>;

impl Records {
    /// Call it within the runtime that drives the session.
    pub fn new(claim: Claim, ensemble: Arc<Ensemble>) -> Self {
        let (folders, known, litter) = Default::default();
        Self { claim, ensemble, runtime: Handle::current(), folders, known, litter, serial: 0 }
    }

    async fn read_all(&mut self) -> Result<Vec<(String, Bytes)>, Error> {
        let (client, top) = (&self.claim.client, self.ensemble.path("records"));
        let folders = match client.list_children(&top).await {
            Err(Error::NoNode) => return Ok(Vec::new()),
            names => names?.iter().map(|name| format!("{top}/{name}")).collect::<Vec<_>>(),
        };
        let listings = pipelined(folders.iter().map(|folder| client.list_children(folder))).await?;
        let paths = folders
            .iter()
            .zip(&listings)
            .flat_map(|(folder, names)| names.iter().map(move |name| (format!("{folder}/{name}"), name)));
        let paths: Vec<_> = paths.collect();
        let contents = pipelined(paths.iter().map(|(path, _)| client.get_data(path))).await?;
        let (parts, heads): (Vec<_>, Vec<_>) =
            paths.into_iter().zip(contents).partition(|((_, name), _)| name.contains('.'));
        let mut parts: HashMap<_, _> = parts.into_iter().map(|((path, _), (data, _))| (path, data)).collect();

        let mut records = Vec::with_capacity(heads.len());
        for ((path, name), (mut data, _)) in heads {
            // With a part missing the pointer stands for the record, which the store then finds damaged.
            let own = parts_named_by(&path, &data, &parts).unwrap_or_default();
            if !own.is_empty() {
                data = own.iter().filter_map(|part| parts.remove(part)).collect::<Vec<_>>().concat();
            }
            records.push((percent_decode_str(name).decode_utf8_lossy().into_owned(), data.into()));
            self.known.insert(path, own);
        }
        self.litter = parts.into_keys().collect();
        self.folders = folders.into_iter().chain([top]).collect();
        self.close_if_open().await?;
        Ok(records)
    }

    /// An ACL binds only the znodes made under it, so a tree from before it would stay open to anyone.
    async fn close_if_open(&self) -> Result<(), Error> {
        let (client, Ensemble { acl, root, .. }) = (&self.claim.client, &*self.ensemble);
        let is_open = |acl: &[Acl]| acl.iter().any(|it| it.scheme() == "world");
        if is_open(acl) || !is_open(&client.get_acl(&root.value).await?.0) {
            return Ok(());
        }
        let own = [LEASE, FENCE].map(|name| self.ensemble.path(name));
        let records = self.known.iter().flat_map(|(path, parts)| parts.iter().chain([path]));
        let paths = records.chain(&self.litter).chain(&self.folders).chain(&own);
        pipelined(paths.map(|path| client.set_acl(path, acl, None))).await?;
        // Last, since it is the sign that the rest are done.
        client.set_acl(&root.value, acl, None).await.map(drop)
    }

    async fn write_all(&mut self, changes: &Changes) -> Result<(), WriteError> {
        let steps = self.plan(changes);
        self.sweep().await?;
        self.run(steps).await?;
        self.sweep().await
    }

    async fn sweep(&mut self) -> Result<(), WriteError> {
        self.run(self.litter.iter().map(|path| (path.clone(), Step::Delete)).collect()).await
    }

    fn plan(&mut self, changes: &Changes) -> Steps {
        let (top, part_bytes) = (self.ensemble.path("records"), self.request_bytes());
        let (mut new_folders, mut steps) = (BTreeSet::new(), Steps::new());
        for (name, contents) in changes {
            let folder = format!("{top}/{:02x}", crc32fast::hash(name.as_bytes()) as u8);
            let path = format!("{folder}/{}", utf8_percent_encode(name, ESCAPED));
            let Some(contents) = contents else {
                steps.extend(self.known.contains_key(&path).then_some((path, Step::Delete)));
                continue;
            };
            if !self.folders.contains(&folder) {
                new_folders.extend([top.clone(), folder].into_iter().filter(|it| !self.folders.contains(it)));
            }
            if contents.len() <= part_bytes && !contents.starts_with(POINTER.as_bytes()) {
                steps.push((path, Step::Put(contents.clone(), Vec::new())));
                continue;
            }
            let (stem, mut parts) = (self.new_name(), Vec::new());
            for (number, chunk) in contents.chunks(part_bytes).enumerate() {
                parts.push(format!("{path}.{stem}.{number}"));
                steps.push((parts[number].clone(), Step::Part(contents.slice_ref(chunk))));
            }
            steps.push((path, Step::Put(format!("{POINTER}{stem} {}", parts.len()).into(), parts)));
        }
        new_folders.into_iter().map(|folder| (folder, Step::Folder)).chain(steps).collect()
    }

    /// In order, and in as few transactions as will fit.
    async fn run(&mut self, mut steps: Steps) -> Result<(), WriteError> {
        let acl_bytes: usize =
            self.ensemble.acl.iter().map(|it| 12 + it.scheme().len() + it.id().len()).sum();
        while !steps.is_empty() {
            let totals = steps.iter().scan(0, |total, (path, step)| {
                *total += OVERHEAD_BYTES + acl_bytes + path.len() + step.data().len();
                Some(*total)
            });
            let count = totals.take_while(|&total| total <= self.request_bytes()).count().max(1);
            let (batch, mark) = (steps.drain(..count).collect::<Steps>(), self.new_name());
            let Self { claim, ensemble, known, .. } = self;
            let add = |writer: &mut MultiWriter, (path, step): &(String, Step)| match step {
                Step::Delete => writer.add_delete(path, None),
                Step::Put(data, _) if known.contains_key(path) => writer.add_set_data(path, data, None),
                step => writer.add_create(path, step.data(), &ensemble.persistent()),
            };
            claim.write(mark.as_bytes(), |writer| batch.iter().try_for_each(|it| add(writer, it))).await?;
            batch.into_iter().for_each(|(path, step)| self.note(path, step));
        }
        Ok(())
    }

    fn note(&mut self, path: String, step: Step) {
        match step {
            Step::Folder => drop(self.folders.insert(path)),
            Step::Part(_) => drop(self.litter.insert(path)),
            Step::Put(_, parts) => {
                parts.iter().for_each(|part| _ = self.litter.remove(part));
                self.litter.extend(self.known.insert(path, parts).unwrap_or_default());
            }
            Step::Delete => {
                self.litter.remove(&path);
                self.litter.extend(self.known.remove(&path).unwrap_or_default());
            }
        }
    }

    /// One that no ResourceManager has used before, since the fence's version moves with every takeover.
    fn new_name(&mut self) -> String {
        self.serial += 1;
        format!("{:x}-{:x}-{:x}", self.claim.client.session_id().0, self.claim.version, self.serial)
    }

    /// The limit on a znode is really one on a whole request, so half of it is left for the rest.
    fn request_bytes(&self) -> usize {
        (self.ensemble.znode_bytes_max / 2).min(REQUEST_BYTES_MAX)
    }

    fn failure(&self, cause: WriteError) -> store::Error {
        // The tree is not as we left it. Whoever is active next reads it afresh.
        if matches!(cause, WriteError::Fenced | WriteError::Refused(Error::NoNode | Error::NodeExists)) {
            self.claim.lease.revoke();
        }
        store::Error::ZooKeeper { path: self.ensemble.root.value.clone(), cause }
    }
}

impl Backend for Records {
    fn load(&mut self) -> Result<Vec<(String, Bytes)>, store::Error> {
        self.runtime.clone().block_on(self.read_all()).map_err(|error| self.failure(error.into()))
    }

    fn commit(&mut self, changes: &Changes) -> Result<(), store::Error> {
        if !self.claim.lease.holds() {
            // The runtime may be gone too.
            return Err(self.failure(WriteError::LeaseEnded));
        }
        self.runtime.clone().block_on(self.write_all(changes)).map_err(|error| self.failure(error))
    }

    fn results_kept(&self) -> usize {
        self.ensemble.results_kept
    }
}

impl Step {
    fn data(&self) -> &[u8] {
        match self {
            Self::Part(data) | Self::Put(data, _) => data,
            Self::Folder | Self::Delete => &[],
        }
    }
}

/// `None` unless `data` is a pointer and all its parts are among `parts`.
fn parts_named_by(path: &str, data: &[u8], parts: &HashMap<String, Vec<u8>>) -> Option<Vec<String>> {
    let (stem, count) = str::from_utf8(data.strip_prefix(POINTER.as_bytes())?).ok()?.split_once(' ')?;
    let part = |number: usize| Some(format!("{path}.{stem}.{number}")).filter(|it| parts.contains_key(it));
    (0..count.parse().ok()?).map(part).collect()
}

/// A request is sent when its future is made, so many are on their way at once.
async fn pipelined<T>(
    mut requests: impl Iterator<Item = impl Future<Output = Result<T, Error>>>,
) -> Result<Vec<T>, Error> {
    let (mut sent, mut replies) = (VecDeque::from_iter(requests.by_ref().take(READS_AT_ONCE)), Vec::new());
    while let Some(reply) = sent.pop_front() {
        replies.push(reply.await?);
        sent.extend(requests.next());
    }
    Ok(replies)
}
