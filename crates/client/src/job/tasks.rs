//! A job's tasks: which wait, which container has each of the others, and how they ended.
//!
//! A task is one run of the job's command. It gets a second container only if the first is sure never to have
//! started. A detached job stores the pages of this table with the ResourceManager, each assignment before its
//! container is started, so that a later attempt runs nothing twice.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use mohair_model::{ContainerId, Exit, ExitCause, NodeId, exit_status};
use mohair_wire::convert::WireId;
use mohair_wire::proto::{MohairTask, MohairTaskPage};

use super::outcome::Outcome;

/// Part of the stored format: the task with index `i` is on page `i / PAGE_TASKS`.
const PAGE_TASKS: u32 = 64;

/// The table of a job's tasks. The master calls [`Tasks::assign`] for each container that it is granted, and
/// later [`Tasks::finish`] or [`Tasks::unassign`]. [`Tasks::take_changes`] gives the pages to store.
#[derive(Debug, Default)]
pub struct Tasks {
    count: u32,
    /// From this index on, no task has had a container.
    first_untried: u32,
    /// The tasks below `first_untried` that need a container.
    waiting: BTreeSet<u32>,
    by_container: HashMap<ContainerId, u32>,
    /// A page leaves once all its tasks have ended, so memory does not grow with the size of the job.
    pages: BTreeMap<u32, MohairTaskPage>,
    changed_pages: BTreeSet<u32>,
    outcome: Outcome,
}

/// A task's present container.
#[derive(Debug, PartialEq, Eq)]
pub struct Assignment {
    pub container: ContainerId,
    pub node: NodeId,
    /// How many containers the task has had, with this one.
    pub tries: u32,
    pub age: Duration,
}

impl Tasks {
    pub fn new(count: u32) -> Self {
        Self { count, ..Self::default() }
    }

    /// Takes in a page that an earlier attempt stored, and returns the containers of its unfinished tasks.
    /// Pages come in order, but a crash of the ResourceManager may have left one out, or left it short.
    pub fn restore(&mut self, page: MohairTaskPage) -> Vec<Assignment> {
        let first = page.number().saturating_mul(PAGE_TASKS).min(self.count);
        self.waiting.extend(self.first_untried..first);
        self.first_untried = first;
        let mut assignments = Vec::new();
        for (index, task) in (first..self.count).zip(&page.tasks) {
            self.first_untried = index + 1;
            match (task.container_id.and_then(|id| id.read()), task.node_id.as_ref().and_then(WireId::read)) {
                (Some(container), _) if task.exit_status.is_some() => self.count_end(container, task),
                (Some(container), Some(node)) => {
                    self.by_container.insert(container, index);
                    let age = Duration::from_millis(now_ms().abs_diff(task.assigned_ms()));
                    assignments.push(Assignment { container, node, tries: task.tries(), age });
                }
                _ => _ = self.waiting.insert(index),
            }
        }
        if !is_complete(&page) {
            self.pages.insert(page.number(), page);
        }
        assignments
    }

    /// How many tasks need a container.
    pub fn unassigned(&self) -> u32 {
        self.count - self.first_untried + self.waiting.len() as u32
    }

    pub fn is_done(&self) -> bool {
        self.outcome.ended() >= self.count
    }

    /// The fraction of the tasks that have ended.
    pub fn progress(&self) -> f32 {
        self.outcome.ended() as f32 / self.count as f32
    }

    pub fn outcome(&self) -> &Outcome {
        &self.outcome
    }

    pub fn has(&self, container: ContainerId) -> bool {
        self.by_container.contains_key(&container)
    }

    /// Gives the container to the first task that needs one, if any does.
    pub fn assign(&mut self, container: ContainerId, node: NodeId) -> Option<Assignment> {
        let index = match self.waiting.pop_first() {
            Some(index) => index,
            None if self.first_untried < self.count => self.first_untried,
            None => return None,
        };
        self.first_untried = self.first_untried.max(index + 1);
        self.by_container.insert(container, index);
        let task = self.task_mut(index);
        let tries = task.tries() + 1;
        *task = MohairTask {
            container_id: Some(container.into()),
            node_id: Some((&node).into()),
            tries: Some(tries),
            assigned_ms: Some(now_ms()),
            ..Default::default()
        };
        Some(Assignment { container, node, tries, age: Duration::ZERO })
    }

    /// Makes the task of a container that never started wait for another.
    pub fn unassign(&mut self, container: ContainerId) {
        let Some(index) = self.by_container.remove(&container) else { return };
        self.waiting.insert(index);
        let task = self.task_mut(index);
        *task = MohairTask { tries: task.tries, ..Default::default() };
    }

    /// Records a container's exit. Only the first report of it counts.
    pub fn finish(&mut self, container: ContainerId, exit: Exit) {
        let Some(index) = self.by_container.remove(&container) else { return };
        let is_first_failure = exit.status != exit_status::SUCCESS && self.outcome.first_failure.is_none();
        let task = self.task_mut(index);
        task.exit_status = Some(exit.status);
        task.exit_cause = Some(exit.cause as i32);
        task.diagnostics = is_first_failure.then(|| exit.diagnostics.clone());
        self.outcome.count(exit.status);
        if is_first_failure {
            self.outcome.first_failure = Some((container, exit));
        }
    }

    /// The pages that have changed since the last call.
    pub fn take_changes(&mut self) -> Vec<MohairTaskPage> {
        let take = |number| {
            let page = self.pages.get_mut(&number)?;
            page.version = Some(page.version() + 1);
            if is_complete(page) { self.pages.remove(&number) } else { Some(page.clone()) }
        };
        std::mem::take(&mut self.changed_pages).into_iter().filter_map(take).collect()
    }

    fn task_mut(&mut self, index: u32) -> &mut MohairTask {
        let number = index / PAGE_TASKS;
        let offset = (index % PAGE_TASKS) as usize;
        self.changed_pages.insert(number);
        let empty = || MohairTaskPage { number: Some(number), ..Default::default() };
        let tasks = &mut self.pages.entry(number).or_insert_with(empty).tasks;
        tasks.resize_with(tasks.len().max(offset + 1), MohairTask::default);
        &mut tasks[offset]
    }

    /// Counts a task that ended under an earlier attempt.
    fn count_end(&mut self, container: ContainerId, task: &MohairTask) {
        let status = task.exit_status();
        self.outcome.count(status);
        let is_first_failure = task.diagnostics.is_some() || self.outcome.first_failure.is_none();
        if status != exit_status::SUCCESS && is_first_failure {
            let cause = ExitCause::from_number(task.exit_cause()).unwrap_or(ExitCause::from_status(status));
            self.outcome.first_failure = Some((container, Exit::new(status, cause, task.diagnostics())));
        }
    }
}

fn is_complete(page: &MohairTaskPage) -> bool {
    page.tasks.len() == PAGE_TASKS as usize && page.tasks.iter().all(|task| task.exit_status.is_some())
}

fn now_ms() -> i64 {
    let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    time.as_millis().try_into().unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests {
    use mohair_model::ApplicationId;

    use super::*;

    fn container(sequence: u32) -> ContainerId {
        ApplicationId { cluster_timestamp: 1, sequence: 1 }.attempt(1).container(0, sequence.into())
    }

    /// A job whose first `assigned` tasks have the containers with their indexes.
    fn job(count: u32, assigned: u32) -> Tasks {
        let mut tasks = Tasks::new(count);
        for index in 0..assigned {
            tasks.assign(container(index), NodeId::new("n1", 1)).unwrap();
        }
        tasks
    }

    fn exit(status: i32, diagnostics: &str) -> Exit {
        Exit::new(status, ExitCause::Exited, diagnostics)
    }

    #[test]
    fn a_later_attempt_finds_the_tasks_as_they_were() {
        let mut before = job(100, 70);
        before.finish(container(67), exit(7, "First."));
        before.finish(container(0), exit(1, "Second."));
        (1..67).for_each(|index| before.finish(container(index), exit(0, "")));
        before.unassign(container(68));

        let mut after = Tasks::new(100);
        let open: Vec<_> = before.take_changes().into_iter().flat_map(|page| after.restore(page)).collect();
        assert_eq!(open.iter().map(|assignment| assignment.container).collect::<Vec<_>>(), [container(69)]);
        assert_eq!((after.outcome.succeeded, after.outcome.failed, after.unassigned()), (66, 2, 31));
        assert_eq!(after.outcome.first_failure, Some((container(67), exit(7, "First."))));
        assert_eq!(after.assign(container(200), NodeId::new("n2", 1)).unwrap().tries, 2);
        for tasks in [before, after] {
            assert_eq!(tasks.pages.keys().collect::<Vec<_>>(), [&1]);
        }
    }

    #[test]
    fn the_tasks_of_a_page_that_was_never_stored_are_still_run() {
        let mut after = Tasks::new(70);
        assert_eq!(after.restore(job(70, 70).take_changes().pop().unwrap()).len(), 6);
        let assigned = (100..).map_while(|index| after.assign(container(index), NodeId::new("n1", 1)));
        assert_eq!(assigned.count(), 64);
    }
}
