//! An imaginary master. It replaces each container that ends, and checks each that it is granted.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, ensure};
use mohair_client::Client;
use mohair_model::{ApplicationId, ResourceTypes, Resources};
use mohair_wire::convert::required;
use mohair_wire::proto::*;
use mohair_wire::{Channel, Login, methods};
use rustc_hash::FxHashSet;
use tokio::time::{Instant, sleep, sleep_until};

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
    latest_size: Option<(Resource, Rc<Resources>)>,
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
            let reply = self.channel.call(methods::ALLOCATE, &request).await?;
            tally.note_call(sent, reply.allocated_containers.len());
            (response_id, due) = (reply.response_id(), sent + script.interval);
            let end = Instant::now() + script.life;
            for grant in &reply.allocated_containers {
                self.start(grant, end, &script.types, nodes)?;
            }
            for exit in &reply.completed_container_statuses {
                self.live.remove(&required(&exit.container_id)?.number);
            }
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
        grant: &Container,
        end: Instant,
        types: &ResourceTypes,
        nodes: &[Node],
    ) -> anyhow::Result<()> {
        let id = required(&grant.id)?;
        (self.open, self.granted) = (self.open.saturating_sub(1), self.granted + 1);
        ensure!(id.application() == self.id && self.granted <= self.asked, "{id} was not asked for");
        ensure!(self.live.insert(id.number), "{id} was granted twice");
        let node = grant
            .node_id
            .as_ref()
            .and_then(|node| Node::number_of(node.host()))
            .and_then(|number| nodes.get(number));
        let node = node.with_context(|| format!("{id} is on a real node, which has joined meanwhile"))?;
        let size = grant.resource.as_ref().and_then(|size| self.checked_size(size, types));
        node.start(id, size.with_context(|| format!("{id} is smaller than what was asked for"))?, end)
    }

    fn checked_size(&mut self, granted: &Resource, types: &ResourceTypes) -> Option<Rc<Resources>> {
        if let Some((_, size)) = self.latest_size.as_ref().filter(|(sent, _)| sent == granted) {
            return Some(size.clone());
        }
        let counted =
            |size: Resources| if self.counts_cpu { size } else { Resources::new(size.memory_mb(), 0) };
        let size = counted(granted.known_amounts(types));
        let is_enough = counted(self.size.clone()).fits_in(&size);
        is_enough.then(|| self.latest_size.insert((granted.clone(), size.into())).1.clone())
    }
}
