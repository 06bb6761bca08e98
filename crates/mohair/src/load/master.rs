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

use super::messages::{ALLOCATE, Allocation, Grant};
use super::node::Node;
use super::tally::Tally;

const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// What every master does.
#[derive(Debug)]
pub struct Script {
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
    /// False under the memory-only calculator.
    counts_cpu: bool,
    /// The size of its latest grant, as it was sent and as it counts.
    latest_size: Option<(Vec<u8>, Rc<Resources>)>,
    /// By their numbers.
    live: FxHashSet<i64>,
    /// What the ResourceManager has yet to grant, as far as its replies show.
    open: u32,
    granted: u64,
    /// The sum of the counts that it has sent. A count replaces the one before, but may cross with grants.
    asked: u64,
}

impl Master {
    /// Waits until its queue lets the application start.
    pub async fn register(client: &Client, id: ApplicationId, size: Resources) -> anyhow::Result<Self> {
        let token = loop {
            match client.live_report(id).await?.am_rm_token {
                Some(token) => break token,
                None => sleep(POLL_INTERVAL).await,
            }
        };
        let channel = Channel::new(client.scheduler_address(), Login::Token(token));
        let welcome = channel.call(methods::REGISTER_MASTER, &Default::default()).await?;
        let counts_cpu = welcome.scheduler_resource_types().any(|it| it == SchedulerResourceTypes::Cpu);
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

    /// Its first call is at `start`.
    pub async fn play(
        &mut self,
        script: &Script,
        nodes: &[Node],
        start: Instant,
        tally: &mut Tally,
    ) -> anyhow::Result<()> {
        let (mut due, mut response_id) = (start, 0);
        while !tally.is_over() {
            sleep_until(due).await;
            let ask = self.next_ask(script, start.elapsed()).into_iter().collect();
            let request = AllocateRequest { response_id: Some(response_id), ask, ..Default::default() };
            let sent = Instant::now();
            let reply = self.channel.call(&ALLOCATE, &request.encode_to_vec().into()).await?;
            let reply = Allocation::read(&reply).context("the reply to allocate cannot be read")?;
            tally.note_call(sent, reply.grants.len());
            (response_id, due) = (reply.response_id, sent + script.interval);
            let end = Instant::now() + script.life;
            for grant in &reply.grants {
                self.start(grant, end, &script.types, nodes)?;
            }
            reply.exits.iter().for_each(|id| _ = self.live.remove(&id.number));
        }
        tally.held = self.live.len() as u64;
        Ok(())
    }

    /// As Hadoop's library does, it sends a count only when it wants more.
    fn next_ask(&mut self, script: &Script, elapsed: Duration) -> Option<ResourceRequest> {
        let missing = u64::from(script.containers).saturating_sub(self.live.len() as u64);
        let allowed =
            script.rate.map(|rate| ((rate * elapsed.as_secs_f64()) as u64).saturating_sub(self.granted));
        let wanted =
            u32::try_from(missing.min(allowed.unwrap_or(u64::MAX))).ok().filter(|&it| it > self.open)?;
        (self.open, self.asked) = (wanted, self.asked + u64::from(wanted));
        Some(ResourceRequest {
            priority: Some(1.into()),
            resource_name: Some(mohair_scheduler::ANY.to_owned()),
            capability: Some(Resource::new(&self.size, &script.types)),
            num_containers: Some(wanted.try_into().unwrap_or(i32::MAX)),
            ..Default::default()
        })
    }

    fn start(
        &mut self,
        grant: &Grant<'_>,
        end: Instant,
        types: &ResourceTypes,
        nodes: &[Node],
    ) -> anyhow::Result<()> {
        let id = grant.id;
        (self.open, self.granted) = (self.open.saturating_sub(1), self.granted + 1);
        ensure!(id.application() == self.id && self.granted <= self.asked, "{id} was not asked for");
        ensure!(self.live.insert(id.number), "{id} was granted twice");
        let node = Node::number_of(grant.host).and_then(|number| nodes.get(number));
        let node = node.with_context(|| format!("{id} is on a real node, which has joined meanwhile"))?;
        node.start(id, self.checked_size(grant, types)?, end)
    }

    fn checked_size(&mut self, grant: &Grant<'_>, types: &ResourceTypes) -> anyhow::Result<Rc<Resources>> {
        if let Some((_, size)) = self.latest_size.as_ref().filter(|(sent, _)| sent == grant.size) {
            return Ok(size.clone());
        }
        let counted =
            |size: Resources| if self.counts_cpu { size } else { Resources::new(size.memory_mb(), 0) };
        let size = counted(Resource::decode(grant.size)?.known_amounts(types));
        ensure!(counted(self.size.clone()).fits_in(&size), "{} is smaller than what was asked for", grant.id);
        Ok(self.latest_size.insert((grant.size.to_vec(), size.into())).1.clone())
    }
}
