//! What a node says when it registers and when it reports. Either call may be an old one, long under way.

use std::collections::BTreeSet;
use std::sync::Arc;

use mohair_model::{ApplicationId, ContainerId, Exit, ExitCause, NodeId, exit_status};
use mohair_scheduler::NodeSpec;

use crate::container::{Phase, status_after};
use crate::node::active;
use crate::tables::Stay;
use crate::{
    Cluster, ContainerNews, Effect, Heartbeat, Holdings, Node, NodeDetails, Orders, Refusal, next_response_id,
};

/// Calls carry no sign of their age. But a node that answers this many replies in turn did register just now.
const BEATS_TO_CONFIRM: i32 = 2;

impl Cluster {
    /// `status` lists all its containers. A node that is already registered keeps those that it still has.
    pub fn register_node(
        &mut self,
        id: NodeId,
        details: NodeDetails,
        label: String,
        status: Heartbeat,
        holdings: &Holdings,
    ) {
        self.stop_watching(&id);
        self.registrations += 1;
        let fresh = Node::new(details, Stay(self.registrations), self.now, self.uptime);
        let earlier = self.nodes.shift_remove(&id).map(|node| *node);
        let is_first_visit = earlier.as_ref().is_none_or(|node| !node.has_registered);
        let was_given_up = is_first_visit && earlier.is_some() && !self.absent.contains_key(&id);
        let node = if let Some(earlier) = earlier.filter(|node| node.state.is_active()) {
            self.scheduler.resize_node(&id, &fresh.details.capacity);
            earlier.strays.iter().for_each(|&stray| self.scheduler.release(stray));
            // Its last reply may not have arrived, and an old registration does not list all that it has.
            let told = earlier.last_reply.iter().flat_map(|reply| reply.ended_applications.iter().copied());
            let ended_applications = told.chain(earlier.inbox.ended_applications).collect();
            let inbox = Orders { ended_applications, ..Orders::default() };
            let Node { load, stay, unheard, awaits_store, applications, drain, .. } = earlier;
            Node { load, stay, unheard, awaits_store, applications, drain, inbox, ..fresh }
        } else {
            self.departed.retain(|departed| *departed != id);
            let (rack, capacity) = (fresh.details.rack.clone(), fresh.details.capacity.clone());
            self.scheduler.add_node(NodeSpec { id: id.clone(), rack, capacity, label });
            fresh
        };
        self.nodes.insert_sorted(id.clone(), Box::new(node));
        self.check_node_silence(&id);
        self.effects.push(Effect::NodeChanged(id.clone()));
        self.update_usability(&id);

        self.adopt(&id, &holdings.containers, is_first_visit);
        self.reconcile(&id, &status);
        self.take_status(&id, status);
        if was_given_up {
            self.stop_containers_of_given_up(&id);
        }
        let diagnostics = format!("Node {id} did not have it when the ResourceManager came back.");
        self.end_absence(&id, &Exit::new(exit_status::ABORTED, ExitCause::NeverStarted, diagnostics));
        holdings.applications.iter().for_each(|&application| self.note_files(application, &id));
        self.settle();
    }

    /// A node shows that it has files of an application, which we may not have known.
    fn note_files(&mut self, application: ApplicationId, node: &NodeId) {
        if self.applications.get(&application).is_some_and(|app| app.live_attempt().is_some()) {
            self.note_presence(application, node);
        } else if !self.nodes[node].inbox.ended_applications.contains(&application) {
            self.order(node, |orders| orders.ended_applications.push(application));
        }
    }

    /// Notes what a returning node no longer has, and repeats the orders that it may have missed.
    fn reconcile(&mut self, node: &NodeId, status: &Heartbeat) {
        let reported: BTreeSet<ContainerId> = status.containers.iter().map(|&(id, _)| id).collect();
        for id in self.container_ids_on(node) {
            let Some((phase, usage)) = self.container(id).map(|it| (it.phase, it.usage())) else { continue };
            let is_reported = reported.contains(&id);
            match phase {
                // Its token may yet arrive, so only the node can say that it never will run.
                Phase::Stopping(cause) if is_reported || self.nodes[node].confirms_every_stop() => {
                    let exit =
                        Exit { usage, ..Exit::new(status_after(cause), cause, format!("It {cause}.")) };
                    self.order(node, |orders| orders.stops.push((id, exit)));
                }
                Phase::Running | Phase::Stopping(_) if !is_reported => {
                    _ = self.node_mut(node).missing.insert(id)
                }
                _ => {}
            }
        }
    }

    fn end_missing(&mut self, node: &NodeId, heartbeat: &Heartbeat) {
        let missing = &mut self.node_mut(node).missing;
        missing.retain(|id| !heartbeat.containers.iter().any(|(listed, _)| listed == id));
        if heartbeat.response_id < BEATS_TO_CONFIRM {
            return;
        }
        for id in std::mem::take(missing) {
            let diagnostics = format!("Node {node} came back without it.");
            self.end_container(id, Exit::new(exit_status::ABORTED, ExitCause::NodeLost, diagnostics));
        }
    }

    pub fn heartbeat(&mut self, id: &NodeId, heartbeat: Heartbeat) -> Result<Arc<Orders>, Refusal> {
        if active(&mut self.nodes, id)?.watch.hear(self.uptime) {
            self.end_silence(id);
        }
        let node = active(&mut self.nodes, id)?;
        let expected = node.last_reply.as_ref().map_or(0, |reply| reply.response_id);
        match &node.last_reply {
            Some(reply) if next_response_id(heartbeat.response_id) == expected => {
                // What was answered may have been an old call with the same number, and our nodes tell an exit once.
                let (reply, mut containers) = (reply.clone(), heartbeat.containers);
                containers.retain(|(_, news)| matches!(news, ContainerNews::Ended(_)));
                self.take_status(id, Heartbeat { containers, ..Heartbeat::default() });
                self.settle();
                return Ok(reply);
            }
            _ if heartbeat.response_id == expected => {}
            _ => return Err(Refusal::NodeOutOfStep(id.clone())),
        }
        self.end_missing(id, &heartbeat);
        self.take_status(id, heartbeat);
        self.settle();
        self.finish_drain_if_due(id);
        let acknowledged = self.take_heard(id);
        let node = active(&mut self.nodes, id)?;
        let orders = Orders {
            response_id: next_response_id(expected),
            acknowledged,
            awaits_store: std::mem::take(&mut node.awaits_store) || !node.inbox.ended_applications.is_empty(),
            ..std::mem::take(&mut node.inbox)
        };
        Ok(node.last_reply.insert(Arc::new(orders)).clone())
    }

    fn take_status(&mut self, node: &NodeId, status: Heartbeat) {
        for (id, news) in status.containers {
            match news {
                ContainerNews::Running(usage) => {
                    if !self.mark_running(id, node, usage) {
                        self.write_off(node, id);
                        self.note_files(id.application(), node);
                    }
                }
                ContainerNews::Ended(exit)
                    if self.container(id).is_some_and(|it| it.allocation.node == *node) =>
                {
                    self.take_exit(node, id, exit);
                }
                ContainerNews::Ended(_) => {
                    if self.nodes[node].confirms_every_stop() {
                        // Hadoop's nodes repeat an exit, so theirs says nothing of what they hold now.
                        self.note_files(id.application(), node);
                    }
                    self.keep_until_heard(node, id);
                    if self.node_mut(node).strays.remove(&id) {
                        self.scheduler.release(id);
                    }
                }
            }
        }
        if let Some(utilization) = status.utilization {
            self.node_mut(node).utilization = utilization;
        }
        if let Some(health) = status.health {
            self.set_health(node, health);
        }
    }

    fn take_exit(&mut self, node: &NodeId, id: ContainerId, mut exit: Exit) {
        mohair_model::truncate_start(&mut exit.diagnostics, self.limits.diagnostics_bytes_max);
        self.judge_launch(node, id, &exit);
        self.end_container(id, exit);
        self.keep_until_heard(node, id);
    }

    fn write_off(&mut self, node: &NodeId, id: ContainerId) {
        let diagnostics = "The ResourceManager no longer counts it as running.";
        let exit = Exit::new(exit_status::KILLED_BY_MANAGER, ExitCause::StoppedByManager, diagnostics);
        self.order(node, |orders| orders.stops.push((id, exit)));
    }
}
