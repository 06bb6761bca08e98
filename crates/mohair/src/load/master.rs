//! An imaginary master. It replaces each container that ends, and checks each that it is granted.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, ensure};
use mohair_client::Client;
use mohair_model::{ApplicationId, ResourceTypes, Resources};
use mohair_wire::proto::*;
use mohair_wire::{Channel, Login, methods};
use prost::Message;
use rustc_hash::FxHashSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::fast_path::{ALLOCATE, AllocateReply, GrantedContainer};
use super::node::Node;
use super::report::CallLog;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// The settings that all imaginary masters share.
#[derive(Debug)]
pub struct MasterSettings {
    pub containers: u32,
    pub life: Duration,
    pub interval: Duration,
    /// The most containers a second for one master.
    pub rate: Option<f64>,
    pub types: ResourceTypes,
}

#[derive(Debug)]
pub struct Master {
    id: ApplicationId,
    channel: Channel,
    size: Resources,
    /// Whether the scheduler counts CPU, which it does not under the memory-only calculator.
    counts_cpu: bool,
    /// The size of the latest container, as it was sent and as it counts. Most have the same size, and share it.
    latest_size: Option<(Vec<u8>, Rc<Resources>)>,
    /// The numbers of the containers that are running.
    live: FxHashSet<i64>,
    /// How many containers the ResourceManager has yet to grant, as far as its replies show.
    open: u32,
    granted: u64,
    /// The sum of all counts sent. A count replaces the one before, but may cross with grants, so only this sum
    /// bounds what may be granted.
    asked: u64,
}

impl Master {
    /// Waits until the application's queue lets it start, and then registers.
    pub async fn register(client: &Client, id: ApplicationId, size: Resources) -> anyhow::Result<Self> {
        let token = loop {
            match client.live_report(id).await?.am_rm_token {
                Some(token) => break token,
                None => sleep(POLL_INTERVAL).await,
            }
        };
        let channel = Channel::new(client.scheduler_address(), Login::Token(token));
        let reply = channel.call(methods::REGISTER_MASTER, &Default::default()).await?;
        let counts_cpu = reply.scheduler_resource_types().any(|kind| kind == SchedulerResourceTypes::Cpu);
        Ok(Self {
            id,
            channel,
            size,
            counts_cpu,
            latest_size: None,
            live: FxHashSet::default(),
            open: 0,
            granted: 0,
            asked: 0,
        })
    }

    /// Calls `allocate` from `start` until the measurement is over.
    pub async fn run(
        &mut self,
        settings: &MasterSettings,
        nodes: &[Node],
        start: Instant,
        log: &mut CallLog,
    ) -> anyhow::Result<()> {
        let mut due = start;
        let mut response_id = 0;
        while !log.is_over() {
            sleep_until(due).await;
            let ask = self.next_ask(settings, start.elapsed()).into_iter().collect();
            let request = AllocateRequest { response_id: Some(response_id), ask, ..Default::default() };
            let sent = Instant::now();
            let reply = self.channel.call(&ALLOCATE, &request.encode_to_vec().into()).await?;
            let reply = AllocateReply::read(&reply).context("the reply to allocate cannot be read")?;
            log.record_call(sent, reply.grants.len());
            response_id = reply.response_id;
            due = sent + settings.interval;
            let end = Instant::now() + settings.life;
            for container in &reply.grants {
                self.start(container, end, &settings.types, nodes)?;
            }
            for exited in &reply.exits {
                self.live.remove(&exited.number);
            }
        }
        log.held = self.live.len() as u64;
        Ok(())
    }

    /// As Hadoop's library does, the master sends a count only when it wants more containers.
    fn next_ask(&mut self, settings: &MasterSettings, elapsed: Duration) -> Option<ResourceRequest> {
        let missing = u64::from(settings.containers).saturating_sub(self.live.len() as u64);
        let allowed =
            settings.rate.map(|rate| ((rate * elapsed.as_secs_f64()) as u64).saturating_sub(self.granted));
        let wanted = u32::try_from(missing.min(allowed.unwrap_or(u64::MAX)))
            .ok()
            .filter(|&wanted| wanted > self.open)?;
        self.open = wanted;
        self.asked += u64::from(wanted);
        Some(ResourceRequest {
            priority: Some(1.into()),
            resource_name: Some(mohair_scheduler::ANY.to_owned()),
            capability: Some(Resource::new(&self.size, &settings.types)),
            num_containers: Some(wanted.try_into().unwrap_or(i32::MAX)),
            ..Default::default()
        })
    }

    fn start(
        &mut self,
        container: &GrantedContainer<'_>,
        end: Instant,
        types: &ResourceTypes,
        nodes: &[Node],
    ) -> anyhow::Result<()> {
        let id = container.id;
        self.open = self.open.saturating_sub(1);
        self.granted += 1;
        ensure!(id.application() == self.id && self.granted <= self.asked, "{id} was not asked for");
        ensure!(self.live.insert(id.number), "{id} was granted twice");
        let number = str::from_utf8(container.host).ok().and_then(Node::number_of);
        let node = number.and_then(|number| nodes.get(number));
        let node = node.with_context(|| format!("{id} is on a real node, which has joined meanwhile"))?;
        node.start(id, self.checked_size(container, types)?, end)
    }

    /// The size that counts against the node. It is an error if that is less than was asked for.
    fn checked_size(
        &mut self,
        container: &GrantedContainer<'_>,
        types: &ResourceTypes,
    ) -> anyhow::Result<Rc<Resources>> {
        if let Some((_, size)) = self.latest_size.as_ref().filter(|(sent, _)| sent == container.size) {
            return Ok(size.clone());
        }
        let counted =
            |size: Resources| if self.counts_cpu { size } else { Resources::new(size.memory_mb(), 0) };
        let size = Rc::new(counted(Resource::decode(container.size)?.known_amounts(types)));
        ensure!(
            counted(self.size.clone()).fits_in(&size),
            "{} is smaller than what was asked for",
            container.id
        );
        self.latest_size = Some((container.size.to_vec(), size.clone()));
        Ok(size)
    }
}
