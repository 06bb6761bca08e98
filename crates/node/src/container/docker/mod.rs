//! Chooses whether a container runs in Docker, and makes the request for one that does.
//!
//! This module holds the container's variables to `yarn-site.xml`. The launcher then holds the request to
//! `container-executor.cfg`, and is the only one to speak to Docker.

mod error;
mod gpus;
mod variables;

use std::path::PathBuf;

use mohair_isolate::{Docker, Mount, MountSource};

pub(super) use self::error::RuntimeError;
pub(super) use self::gpus::{GpuAccess, GpuServiceError};
use super::environment::{ContainerSetup, NodeEnvironment};
use super::spec::{Command, Spec};
use crate::dirs;
use crate::settings::{DockerConfig, RuntimeSettings};

/// Returns `None` for a plain process. `spec` gains the operator's variables that have a say in the choice.
pub(super) fn choose_runtime<'a>(
    spec: &mut Spec,
    runtimes: &'a RuntimeSettings,
    environment: &NodeEnvironment,
) -> Result<Option<&'a DockerConfig>, RuntimeError> {
    if let Command::Exact { is_own_binary: true, args, .. } = &spec.command {
        // No image holds this binary. Where the site allows no plain process, it must not run the
        // user's code, as another of its commands or a variable such as `LD_PRELOAD` could make it.
        if !allows_plain_processes(runtimes, environment) {
            if args.first().is_none_or(|first| first != mohair_wire::DETACHED_MASTER_COMMAND) {
                return Err(RuntimeError::OnlyDocker);
            }
            spec.variables.clear();
        }
        return Ok(None);
    }
    environment.add_runtime_variables(&mut spec.variables);
    let docker = variables::requested_runtime(&spec.variables, runtimes)?;
    if docker.is_some() && variables::asks_for_entry_point(&spec.variables) {
        spec.pass_to_entry_point();
    }
    spec.require_command()?;
    Ok(docker)
}

fn allows_plain_processes(runtimes: &RuntimeSettings, environment: &NodeEnvironment) -> bool {
    let mut variables = variables::asking_for_plain_process();
    environment.add_runtime_variables(&mut variables);
    matches!(variables::requested_runtime(&variables, runtimes), Ok(None))
}

/// Makes the request for the launcher. The container gets the directories that a plain process would have, at
/// the same paths as on the host. This may block.
pub(super) fn request(
    spec: &Spec,
    gpus: GpuAccess,
    setup: &ContainerSetup,
    runtimes: &RuntimeSettings,
    environment: &NodeEnvironment,
) -> Result<Docker, RuntimeError> {
    let ContainerSetup { application, workspace, .. } = setup;
    let config = runtimes.docker.as_ref().map_err(|why| RuntimeError::NoDocker(why.clone()))?;
    let mut docker =
        variables::read_request(&spec.variables, config, application.submitter(), &workspace.work_dir)?;
    docker.fallback_env = environment.fallbacks();
    gpus.add_to(&mut docker);

    let locals = || workspace.roots.local.iter();
    let own = locals().map(|local| application.dir_in(local)).chain(workspace.log_dirs.iter().cloned());
    let user_caches = locals().map(|local| dirs::cache_in(&dirs::user_dir(local, application.submitter())));
    let caches = locals().map(|local| dirs::public_cache(local)).chain(user_caches);
    let mount = |source, target: PathBuf, writable| Mount { source, target, writable, propagation: None };
    docker.mounts.extend(own.map(|path| mount(MountSource::Own(path.clone()), path, true)));
    docker.mounts.extend(caches.map(|path| mount(MountSource::Cache(path.clone()), path, false)));
    Ok(docker)
}
