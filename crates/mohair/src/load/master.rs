//! An imaginary master. It replaces each container that ends, and checks each that it is granted.

use std::time::Duration;

use anyhow::{Context, ensure};
use mohair_client::Client;
use mohair_model::{ApplicationId, ContainerId, ResourceTypes, Resources};
use mohair_wire::convert::{WireId, required};
use mohair_wire::proto::*;
use mohair_wire::{Channel, Login, methods};
use rustc_hash::FxHashSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::messages::{ALLOCATE, Grant};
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
    channel: Channel,
    size: Resources,
    /// False under the memory-only calculator.
    counts_cpu: bool,
    live: FxHashSet<ContainerId>,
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
        Ok(Self { channel, size, counts_cpu, live: FxHashSet::default(), open: 0, granted: 0, asked: 0 })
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
            let reply = self.channel.call(&ALLOCATE, &request).await?;
            tally.note_call(sent, reply.grants.len());
            (response_id, due) = (reply.response_id, sent + script.interval);
            for container in &reply.grants {
                self.start(container, script, nodes)?;
            }
            for id in reply.exits.iter().filter_map(|it| it.id?.read()) {
                self.live.remove(&id);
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

    fn start(&mut self, container: &Grant, script: &Script, nodes: &[Node]) -> anyhow::Result<()> {
        let (id, size) = (required(&container.id)?, container.size.clone().unwrap_or_default());
        let counted =
            |size: Resources| if self.counts_cpu { size } else { Resources::new(size.memory_mb(), 0) };
        let (size, wanted) = (counted(size.known_amounts(&script.types)), counted(self.size.clone()));
        (self.open, self.granted) = (self.open.saturating_sub(1), self.granted + 1);
        ensure!(self.live.insert(id), "{id} was granted twice");
        ensure!(self.granted <= self.asked, "{id} was not asked for");
        ensure!(wanted.fits_in(&size), "{id} is smaller than what was asked for");
        let node = Node::number_of(&container.node.host).and_then(|number| nodes.get(number));
        let node = node.with_context(|| format!("{id} is on a real node, which has joined meanwhile"))?;
        node.start(id, size, Instant::now() + script.life)
    }
}
