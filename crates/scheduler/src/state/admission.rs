//! Who may enter which queue, at which priority, and for how long.

use std::sync::Arc;
use std::time::Duration;

use mohair_model::{ApplicationId, ContainerSize, Resources, Sourced, VCORES};

use super::routing::Create;
use super::{App, AppKey, Column, Part, Purpose, QueueKey, Scheduler, UNLABELLED};
use crate::policy::{Acl, JobOptions, QueuePolicy};
use crate::{Admission, AskError, MasterAsk, Rejection, Submission};

impl Scheduler {
    /// Puts an application in a queue. It asks for nothing until [`start_attempt`](Self::start_attempt).
    pub fn admit(&mut self, submission: &Submission) -> Result<Admission, Rejection> {
        if self.app_keys.contains_key(&submission.id) {
            return Err(Rejection::Duplicate(submission.id));
        }
        let tagged = JobOptions::from_tags(&submission.tags, &self.policy.types, self.policy.ycus_per_core)?;
        let leaf = self.route(submission)?;
        // No limit applies to a recovered application, so queues made for many of them are sized once.
        if !submission.recovered {
            self.refresh_limits();
        }
        let app = self.vet(submission, tagged, leaf).inspect_err(|_| self.remove_if_idle(leaf))?;
        let queue = &self.queues[leaf];
        let lifetime = if submission.recovered {
            submission.lifetime
        } else {
            lifetime(&queue.settings, submission.lifetime)
        };
        let admission = Admission { queue: queue.path.clone(), priority: app.priority, lifetime };
        let key = self.apps.insert(app);
        self.app_keys.insert(submission.id, key);
        self.enter_queue(key, leaf);
        Ok(admission)
    }

    /// Moves an application, with its containers and asks, and returns its new queue's path.
    /// Whether whoever moves it may use that queue is a question for [`queue_rights`](Self::queue_rights).
    pub fn move_application(&mut self, id: ApplicationId, queue: &str) -> Result<Arc<str>, Rejection> {
        let key = self.live_app(id).ok_or(Rejection::UnknownApplication(id))?;
        let leaf = self.find_leaf(queue.trim(), Create::Nothing)?;
        let app = &self.apps[key];
        if leaf != app.leaf {
            self.check_open(leaf, &app.user_name)?;
            self.check_fair_move(app, leaf)?;
            for part in app.partitions() {
                self.check_access(leaf, part).map_err(AskError::from)?;
            }
            self.cancel_reservations_of(key);
            self.leave_queue(key);
            self.enter_queue(key, leaf);
        }
        Ok(self.queues[leaf].path.clone())
    }

    /// Returns the priority in force, which the cluster's maximum may have lowered.
    pub fn set_priority(&mut self, id: ApplicationId, priority: i32) -> Result<i32, Rejection> {
        let key = self.live_app(id).ok_or(Rejection::UnknownApplication(id))?;
        let app = &self.apps[key];
        let priority = self.priority(app.leaf, &app.user_name, &app.groups, Some(priority))?;
        self.enlist(key, -1);
        self.apps[key].priority = priority;
        self.enlist(key, 1);
        self.reconsider(key);
        Ok(priority)
    }

    /// Whether a user owns the application or administers its queue. Always true with ACLs off.
    pub fn may_administer(&self, user: &str, groups: &[String], id: ApplicationId) -> bool {
        let allows =
            |app: &App| *app.user_name == *user || self.permits(app.leaf, user, groups, administer_acl);
        !self.policy.acls_enabled || self.app_keys.get(&id).is_some_and(|&key| allows(&self.apps[key]))
    }

    /// Whether a user may submit to a queue, and whether they administer it.
    pub fn queue_rights(&self, user: &str, groups: &[String], queue: &str) -> Option<(bool, bool)> {
        let queue = self.find_queue(queue)?;
        Some((
            self.permits(queue, user, groups, submit_acl),
            self.permits(queue, user, groups, administer_acl),
        ))
    }

    pub(crate) fn live_app(&self, id: ApplicationId) -> Option<AppKey> {
        self.app_keys.get(&id).copied().filter(|&key| !self.apps[key].is_removed())
    }

    fn vet(&mut self, submission: &Submission, tagged: JobOptions, leaf: QueueKey) -> Result<App, Rejection> {
        let Submission { user, groups, recovered, .. } = submission;
        let tagged = if tagged == *self.no_options { self.no_options.clone() } else { Arc::new(tagged) };
        let mut app = App::new(submission, tagged, self.next_arrival(), self.partitions.len());
        app.leaf = leaf;
        if !recovered {
            self.check_may_submit(leaf, user, groups)?;
            self.check_open(leaf, user)?;
            app.priority = self.priority(leaf, user, groups, submission.priority)?;
            self.partition_for(leaf, submission.label.as_deref()).map_err(AskError::from)?;
            if let Some(vcores) = &app.tagged.vcores_milli {
                self.check_bounds(leaf, &Resources::ZERO.with(VCORES, vcores.value))?;
            }
        }
        if let Some(master) = &submission.master {
            let (size, part) = match self.vet_master(&app, master) {
                // The limits may have changed since, and the nodes may not be back yet.
                Err(_) if *recovered => (
                    self.round(&self.known_amounts(&master.size), None, &self.policy.types.unlimited()),
                    UNLABELLED,
                ),
                other => other?,
            };
            (app.master_size, app.home) = (Some(Box::new(size)), part);
        } else {
            app.home = self.partition_for(leaf, submission.label.as_deref()).unwrap_or(UNLABELLED);
        }
        Ok(app)
    }

    fn vet_master(&self, app: &App, master: &MasterAsk) -> Result<(ContainerSize, Part), AskError> {
        let part = self.partition_for(app.leaf, master.label.as_deref().or(app.label.as_deref()))?;
        Ok((self.size_for(app, Purpose::Master, &master.size)?, part))
    }

    fn check_may_submit(&self, leaf: QueueKey, user: &str, groups: &[String]) -> Result<(), Rejection> {
        let queue = &self.queues[leaf];
        if !self.permits(leaf, user, groups, submit_acl) && !self.permits(leaf, user, groups, administer_acl)
        {
            let nearest = self.lineage(leaf).find_map(|key| submit_acl(&self.queues[key].settings));
            let origin = nearest.map_or(&queue.settings.origin, |acl| &acl.origin).clone();
            return Err(Rejection::Forbidden { user: user.to_owned(), queue: queue.path.clone(), origin });
        }
        Ok(())
    }

    /// Fair refuses a move that would put a queue over its limits. Capacity lets the queue drain.
    fn check_fair_move(&self, app: &App, leaf: QueueKey) -> Result<(), Rejection> {
        let gains = |&key: &QueueKey| self.is_fair() && self.lineage(app.leaf).all(|own| own != key);
        for key in self.lineage(leaf).filter(gains) {
            let (queue, lane) = (&self.queues[key], self.lane(key, app.home));
            let used = &lane.books[Column::Used] + &app.seats[app.home].books[Column::Used];
            let too_many = queue
                .settings
                .running_max
                .as_ref()
                .filter(|max| app.is_running() && queue.running >= max.value);
            let maximum = self.share(key, app.home).and_then(|share| share.maximum.as_ref());
            let too_much = maximum.filter(|_| lane.limit.as_ref().is_some_and(|limit| !used.fits_in(limit)));
            if let Some(origin) = too_many.map(|max| &max.origin).or(too_much.map(|max| &max.origin)) {
                return Err(Rejection::MoveOverLimit { queue: queue.path.clone(), origin: origin.clone() });
            }
        }
        Ok(())
    }

    fn check_open(&self, leaf: QueueKey, user: &str) -> Result<(), Rejection> {
        let queue = &self.queues[leaf];
        let path = queue.path.clone();
        if let Some(origin) = queue.settings.stopped.clone() {
            return Err(Rejection::Stopped { queue: path, origin });
        }
        let Some(Sourced { value: limit, origin }) = self.applications_max(leaf) else { return Ok(()) };
        if queue.admitted >= limit {
            return Err(Rejection::QueueFull { queue: path, limit, origin });
        }
        let Some(Sourced { value: limit, origin }) = self.applications_max_per_user(leaf) else {
            return Ok(());
        };
        if queue.users.get(user).map_or(0, |&user| self.users[user].admitted) >= limit {
            return Err(Rejection::UserFull { user: user.to_owned(), queue: path, limit, origin });
        }
        Ok(())
    }

    pub(crate) fn applications_max(&self, leaf: QueueKey) -> Option<Sourced<u32>> {
        let queue = &self.queues[leaf];
        queue.settings.applications_max.clone().or_else(|| {
            let fraction = queue.lanes.iter().map(|lane| lane.fraction).fold(0.0, f32::max);
            // An absolute guarantee is no fraction of anything until nodes have joined.
            let fraction =
                if fraction == 0.0 && self.partitions[UNLABELLED].node_count == 0 { 1.0 } else { fraction };
            Some(self.capacity_rules()?.applications_max.clone().map(|all| (all as f32 * fraction) as u32))
        })
    }

    pub(crate) fn applications_max_per_user(&self, leaf: QueueKey) -> Option<Sourced<u32>> {
        let all = self.applications_max(leaf)?;
        let Some(users) = self.queues[leaf].settings.users.as_ref().filter(|users| users.factor.value >= 0.0)
        else {
            return Some(all);
        };
        let value = (all.value as f32 * (users.percent_min.value / 100.0) * users.factor.value) as u32;
        let cause = if users.percent_min.value < 100.0 { &users.percent_min } else { &users.factor };
        Some(if value < all.value { Sourced { value, origin: cause.origin.clone() } } else { all })
    }

    fn permits(
        &self,
        queue: QueueKey,
        user: &str,
        groups: &[String],
        acl: fn(&QueuePolicy) -> Option<&Sourced<Acl>>,
    ) -> bool {
        let allows = |key: QueueKey| {
            acl(&self.queues[key].settings).map_or(key == self.root, |acl| acl.value.allows(user, groups))
        };
        !self.policy.acls_enabled || self.lineage(queue).any(allows)
    }

    fn priority(
        &self,
        leaf: QueueKey,
        user: &str,
        groups: &[String],
        asked: Option<i32>,
    ) -> Result<i32, Rejection> {
        let queue = &self.queues[leaf];
        let acls = if self.policy.acls_enabled { &queue.settings.priority_acls[..] } else { &[] };
        let granted =
            acls.iter().filter(|entry| entry.acl.allows(user, groups)).max_by_key(|entry| entry.priority_max);
        let default =
            granted.and_then(|entry| entry.priority_default).unwrap_or(queue.settings.priority_default);
        let priority = asked.unwrap_or(default).min(self.policy.priority_max);
        if !acls.is_empty() && granted.is_none_or(|entry| priority > entry.priority_max) {
            return Err(Rejection::PriorityForbidden {
                user: user.to_owned(),
                queue: queue.path.clone(),
                priority,
            });
        }
        Ok(priority)
    }
}

fn submit_acl(settings: &QueuePolicy) -> Option<&Sourced<Acl>> {
    settings.submit_acl.as_ref()
}

fn administer_acl(settings: &QueuePolicy) -> Option<&Sourced<Acl>> {
    settings.administer_acl.as_ref()
}

fn lifetime(settings: &QueuePolicy, asked: Option<Duration>) -> Option<Duration> {
    let wanted = asked.filter(|asked| !asked.is_zero()).or(settings.lifetime_default.flatten());
    wanted.into_iter().chain(settings.lifetime_max.flatten()).min()
}
