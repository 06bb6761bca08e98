//! Shows the state of an application, a node or a container as a coloured word.

use askama::Template;
use askama::filters::HtmlSafe;
use mohair_lifecycle::{SET_ASIDE, SUSPECT};
use mohair_model::{ApplicationState, FinalStatus, NodeState};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Template)]
#[template(ext = "html", source = r#"<span class="badge {{ tone }}">{{ word }}</span>"#)]
pub struct Badge {
    pub word: &'static str,
    /// The CSS class that gives the badge its colour.
    pub tone: &'static str,
}

impl HtmlSafe for Badge {}

impl Badge {
    pub const fn new(word: &'static str, tone: &'static str) -> Self {
        Self { word, tone }
    }

    /// A master that ended in good order may still say that its job failed.
    pub fn of_application(app: &mohair_stats::Application) -> Self {
        match (app.state, app.final_status) {
            (ApplicationState::Accepted, _) if app.waiting.is_some() => Self::new("Waiting", "warn"),
            (ApplicationState::Accepted, _) => Self::new("Starting", "busy"),
            (ApplicationState::Running, _) if app.waiting.is_some() && app.containers.allocated == 0 => {
                Self::new("Waiting", "warn")
            }
            (ApplicationState::Running, _) => Self::new("Running", "busy"),
            (ApplicationState::Killed, _) | (_, FinalStatus::Killed) => Self::new("Killed", "idle"),
            (ApplicationState::Failed, _) | (_, FinalStatus::Failed) => Self::new("Failed", "bad"),
            (_, FinalStatus::Succeeded) => Self::new("Succeeded", "good"),
            _ => Self::new("Finished", "idle"),
        }
    }

    pub fn of_node(node: &mohair_stats::Node) -> Self {
        match node.state {
            NodeState::Running => match node.health.strip_prefix(SUSPECT) {
                Some(reason) if reason.starts_with(SET_ASIDE) => Self::new("Set aside", "warn"),
                Some(_) => Self::new("Suspect", "warn"),
                None => Self::new("Running", "good"),
            },
            NodeState::Unhealthy => Self::new("Unhealthy", "bad"),
            NodeState::Decommissioning => Self::new("Decommissioning", "warn"),
            NodeState::Decommissioned => Self::new("Decommissioned", "idle"),
            NodeState::New => Self::new("Awaited", "warn"),
            NodeState::Lost => Self::new("Lost", "bad"),
            NodeState::Shutdown => Self::new("Shutdown", "idle"),
        }
    }

    pub fn of_container(container: &mohair_stats::Container) -> Self {
        use mohair_model::exit_status::*;
        match container.exit.as_ref().map(|exit| exit.status) {
            None => Self::new("Running", "busy"),
            Some(SUCCESS) => Self::new("Succeeded", "good"),
            Some(PREEMPTED) => Self::new("Preempted", "warn"),
            Some(ABORTED | KILLED_BY_MASTER | KILLED_BY_MANAGER | KILLED_AFTER_APPLICATION) => {
                Self::new("Stopped", "idle")
            }
            Some(_) => Self::new("Failed", "bad"),
        }
    }
}
