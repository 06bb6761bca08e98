//! Chooses whether a container runs in Docker, and gives one that does the folders that a bare one has.

use std::path::PathBuf;

use mohair_isolate::{Docker, Mount, MountSource};

use super::environment::Surroundings;
use super::{Command, Failure, Runner, Spec};
use crate::docker::GpuAccess;
use crate::folders;
use crate::settings::DockerOffer;

impl Runner {
    /// `None` for a plain process. `spec` gains the operator's variables that have a say in the choice.
    pub(super) fn choose_runtime(&self, spec: &mut Spec) -> Result<Option<&DockerOffer>, Failure> {
        if let Command::Exact { is_own_binary: true, args, .. } = &spec.command {
            // No image holds this binary. Where the site allows no plain process, it must not run the
            // user's code, as another of its commands or a variable such as `LD_PRELOAD` could make it.
            if !self.allows_plain_processes() {
                if args.first().is_none_or(|first| first != mohair_wire::DETACHED_MASTER_COMMAND) {
                    let why = "this node runs nothing outside Docker but the master of `mohair run`";
                    return Err(Failure::Request(why.to_owned()));
                }
                spec.variables.clear();
            }
            return Ok(None);
        }
        self.environment.add_runtime_variables(&mut spec.variables);
        let docker = self.settings.runtimes.choose(&spec.variables).map_err(Failure::Request)?;
        if docker.is_some() {
            spec.address_to_entry_point();
        }
        spec.require_command()?;
        Ok(docker)
    }

    fn allows_plain_processes(&self) -> bool {
        let mut variables = crate::docker::asking_for_plain_process();
        self.environment.add_runtime_variables(&mut variables);
        matches!(self.settings.runtimes.choose(&variables), Ok(None))
    }

    /// The container's folders have the same paths as on the host.
    pub(super) fn docker_request(
        &self,
        spec: &Spec,
        gpus: GpuAccess,
        around: &Surroundings,
    ) -> Result<Docker, Failure> {
        let Surroundings { application, workspace, log_dirs, .. } = around;
        let offer = self.settings.runtimes.docker.as_ref().map_err(|why| Failure::Request(why.clone()))?;
        let mut docker =
            offer.request(spec, &application.submitter, &workspace.work_dir).map_err(Failure::Request)?;
        docker.fallback_env = self.environment.fallbacks();
        gpus.add_to(&mut docker);

        let locals = || workspace.roots.local.iter();
        let own = locals().map(|local| application.folder_in(local)).chain(log_dirs.iter().cloned());
        let of_user =
            locals().map(|local| folders::cache_in(&folders::of_user(local, &application.submitter)));
        let caches = locals().map(|local| folders::public_cache(local)).chain(of_user);
        let mount = |source, target: PathBuf, writable| Mount { source, target, writable, propagation: None };
        docker.mounts.extend(own.map(|path| mount(MountSource::Own(path.clone()), path, true)));
        docker.mounts.extend(caches.map(|path| mount(MountSource::Cache(path.clone()), path, false)));
        Ok(docker)
    }
}
