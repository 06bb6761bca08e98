//! What the `yarn` commands that call the ResourceManager have in common.

use mohair_client::proto::{ApplicationReport, YarnApplicationState};
use mohair_client::{Client, Conf};
use mohair_model::printable;
use mohair_wire::Exception;

use super::output::Output;
use crate::context::tell;

/// The settings, the client and the output that each subcommand's `execute` is given.
pub struct Session {
    pub conf: Conf,
    pub client: Client,
    pub out: Output,
}

/// How a command ended, short of an error.
pub enum Outcome {
    Done,
    /// The command was refused, and has printed why.
    Refused,
    /// No option named an action.
    NoAction,
}

impl Session {
    pub fn refuse(&self, why: impl AsRef<str>) -> anyhow::Result<Outcome> {
        self.out.say(why)?;
        Ok(Outcome::Refused)
    }

    /// Refuses, in Hadoop's words, an id that is unknown or whose application or attempt is. Any other error
    /// is returned.
    pub fn refuse_unknown(
        &self,
        error: mohair_client::Error,
        noun: &str,
        id: impl ToString,
    ) -> anyhow::Result<Outcome> {
        let missing = match (error.exception(), noun) {
            (Some(Exception::ApplicationNotFound), "Application Attempt") => "Application for AppAttempt",
            (Some(Exception::ApplicationNotFound), "Container") => "Application for Container",
            (Some(Exception::AttemptNotFound), "Container") => "Application Attempt for Container",
            (
                Some(
                    Exception::ApplicationNotFound
                    | Exception::AttemptNotFound
                    | Exception::ContainerNotFound,
                ),
                _,
            ) => noun,
            _ => return Err(error.into()),
        };
        self.refuse(format!("{missing} with id '{}' doesn't exist in RM or Timeline Server.", id.to_string()))
    }
}

/// Refuses a word that is not an id. Hadoop takes such a word for the name of a YARN service and finds none,
/// so this is a refusal and not an error.
pub fn refuse_name(error: mohair_model::InvalidId) -> Outcome {
    tell(printable(&error.to_string()));
    Outcome::Refused
}

pub fn has_ended(app: &ApplicationReport) -> bool {
    use YarnApplicationState::{Failed, Finished, Killed};
    matches!(app.yarn_application_state(), Finished | Failed | Killed)
}
