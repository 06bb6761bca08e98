//! The master of a detached job, which a node runs from its own binary.

use std::time::Duration;

use bytes::Bytes;
use mohair_model::Resources;
use mohair_wire::credentials;
use mohair_wire::proto::{
    AmrmTokenIdentifier, ContainerLaunchContext, Credentials, CredentialsKv, MohairExec, MohairJob,
};
use mohair_wire::token::Identifier;
use prost::Message;

use super::job_master::JobMaster;
use super::launch;
use super::outcome::Outcome;
use crate::{Error, Master};

/// The subcommand of `mohair` that must call [`run_detached_master`].
pub const DETACHED_MASTER_COMMAND: &str = mohair_wire::DETACHED_MASTER_COMMAND;

/// The master mostly waits, so it should not take a core from the job's tasks.
pub(super) const MASTER_SIZE: Resources = Resources::new(128, 10);
const JOB_SECRET: &str = "mohair.job";

/// Builds the master's launch context. The job travels in the credentials, since they have no size limit and
/// only the job's user can read them.
pub(super) fn master_launch(spec: &MohairJob) -> ContainerLaunchContext {
    let secret =
        CredentialsKv { alias: JOB_SECRET.into(), token: None, secret: Some(spec.encode_to_vec().into()) };
    let tokens = credentials::write(&Credentials { tokens: Vec::new(), secrets: vec![secret] });
    let argv = ["mohair", DETACHED_MASTER_COMMAND].map(Bytes::from).into();
    let exec = MohairExec { argv, environment: Vec::new(), own_binary: Some(true) };
    ContainerLaunchContext { tokens: Some(tokens), ..launch::running(exec) }
}

/// Runs the job that [`Job::submit_detached`](super::Job::submit_detached) left for this container.
pub async fn run_detached_master() -> Result<Outcome, Error> {
    let not_a_master = |reason: &dyn std::fmt::Display| Error::NotAMaster(reason.to_string());
    let path = std::env::var_os("HADOOP_TOKEN_FILE_LOCATION");
    let path = path.ok_or_else(|| not_a_master(&"HADOOP_TOKEN_FILE_LOCATION is not set"))?;
    let bytes = std::fs::read(&path).map_err(|cause| Error::File { path: path.into(), cause })?;
    let credentials = credentials::read(bytes.into()).map_err(|error| not_a_master(&error))?;

    let token = credentials.token_of_kind(AmrmTokenIdentifier::KIND);
    let secret = credentials.secrets.iter().find(|entry| entry.alias == JOB_SECRET);
    let (token, secret) = token.zip(secret).ok_or_else(|| not_a_master(&"the credentials hold no job"))?;
    let spec = MohairJob::decode(secret.secret()).map_err(|error| not_a_master(&error))?;
    let master = Master::new(spec.scheduler_address(), token.clone());
    let master = master.patience(Duration::from_millis(spec.manager_patience_ms()));
    let attempt = AmrmTokenIdentifier::claimed(&token.identifier).and_then(|token| token.app_attempt_id);
    let is_first_attempt = attempt.is_some_and(|attempt| attempt.attempt_id() == 1);
    let (outcome, refusal) = JobMaster::new(master, spec, None).run_with_record(is_first_attempt).await?;
    refusal.map_or(Ok(outcome), Err)
}
