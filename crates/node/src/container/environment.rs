//! What a container starts with: its variables, its program, and the files that the node writes for it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::{env, fs};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use mohair_isolate::{Docker, FileOp, Launch, Limits, Program};
use mohair_model::{ContainerId, NodeId};
use mohair_wire::credentials;
use mohair_wire::proto::StringBytesMap;

use super::admin_env::{AdminEnv, WithoutShell};
use super::script::{self, Markers};
use super::spec::{Command, Spec, Variables};
use super::workspace::Workspace;
use crate::application::Application;
use crate::dirs::{self, PRIVATE_MODE};
use crate::gpu::{CUDA_DEVICES, GpuAssignment, NVIDIA_DEVICES};
use crate::logs::{SCRIPT_STDERR, SCRIPT_STDOUT, STDERR, STDOUT};
use crate::settings::{EnvironmentSettings, Settings};

const SCRIPT: &str = "launch_container.sh";
/// Runs the script in an image, which need not have bash, nor keep it in `/bin`.
const SCRIPT_IN_IMAGE: &str = r#"exec "$(command -v bash || echo sh)" "$0""#;
const SHELL_IN_IMAGE: &str = r#""${BASH:-sh}""#;
const CREDENTIALS: &str = "container_tokens";
const LOG_SETTINGS: &str = "container-log4j.properties";
const ADD_OPENS: &str = "--add-opens=java.base/java.lang=ALL-UNNAMED \
                         --add-exports=java.base/sun.net.dns=ALL-UNNAMED \
                         --add-exports=java.base/sun.net.util=ALL-UNNAMED";
/// Hadoop's start-up scripts set this, which keeps a JVM's native memory from growing with the cores.
const JVM_ARENAS: (&str, &str) = ("MALLOC_ARENA_MAX", "4");
/// Hadoop's start-up scripts set each of these to `HADOOP_HOME`, if that has the directory beside it.
const HADOOP_HOMES: [(&str, &str); 4] = [
    ("HADOOP_COMMON_HOME", "share/hadoop/common"),
    ("HADOOP_HDFS_HOME", "share/hadoop/hdfs"),
    ("HADOOP_MAPRED_HOME", "share/hadoop/mapreduce"),
    ("HADOOP_YARN_HOME", "share/hadoop/yarn"),
];

/// The part of the environment that is the same for every container of a node.
#[derive(Debug)]
pub(crate) struct NodeEnvironment {
    node: NodeId,
    http_port: u16,
    /// The metadata of each auxiliary service.
    services: Variables,
    /// The daemon's variables that containers inherit. An application's own values replace them.
    inherited: Variables,
    admin: AdminEnv,
    home: Option<String>,
    add_opens: &'static str,
}

/// The part of the environment that differs from one container to the next.
pub(super) struct ContainerSetup<'a> {
    pub id: ContainerId,
    pub application: &'a Application,
    pub workspace: &'a Workspace,
    pub is_in_image: bool,
    /// The container's GPUs, on a node that has any, and whether the kernel hides the others from it.
    pub gpus: Option<(&'a GpuAssignment, bool)>,
}

impl NodeEnvironment {
    /// Reads the daemon's own environment. `http_port` is zero without a web port.
    pub(crate) fn capture(
        settings: &Settings,
        node: NodeId,
        http_port: u16,
        services: &[StringBytesMap],
    ) -> Self {
        let EnvironmentSettings { inherited, admin, home } = &settings.environment;
        let conf_dir = settings.conf_dir.as_deref().and_then(|dir| std::path::absolute(dir).ok());
        let java_home = java_home();
        let look_up = |name: &str| match name {
            "HADOOP_CONF_DIR" if conf_dir.is_some() => conf_dir.clone().map(OsString::from),
            "JAVA_HOME" => java_home.clone().map(OsString::from),
            _ => env::var_os(name).or_else(|| hadoop_home(name)),
        };
        let as_variable = |service: &StringBytesMap| {
            (
                format!("NM_AUX_SERVICE_{}", service.key()).into(),
                BASE64_STANDARD.encode(service.value()).into(),
            )
        };
        Self {
            node,
            http_port,
            services: services.iter().map(as_variable).collect(),
            inherited: inherited.iter().filter_map(|name| Some((name.into(), look_up(name)?))).collect(),
            admin: AdminEnv::new(admin, look_up),
            home: home.clone(),
            add_opens: if java_home.as_deref().and_then(java_version) >= Some(17) { ADD_OPENS } else { "" },
        }
    }

    /// Adds the operator's variables that choose the container's runtime and configure it.
    pub(super) fn add_runtime_variables(&self, own: &mut Variables) {
        self.admin.add_runtime_variables(own);
    }

    /// Returns the launch, still without limits, and the files to put in the working directory first.
    pub(super) fn compose(
        &self,
        spec: Spec,
        docker: Option<Docker>,
        setup: &ContainerSetup,
    ) -> (Launch, Vec<FileOp>) {
        let Spec { command, variables: mut own, credentials, .. } = spec;
        let Workspace { work_dir, log_dir, .. } = setup.workspace;
        let markers = Markers { log_dir: &log_dir.to_string_lossy(), add_opens: self.add_opens };
        let tmp = work_dir.join("tmp");

        let mut fixed = self.fixed_variables(setup);
        let mut contents = Vec::new();
        if credentials.is_some() || command.is_shell() {
            let path = work_dir.join(CREDENTIALS);
            let none = || credentials::write(&Default::default());
            fixed.insert("HADOOP_TOKEN_FILE_LOCATION".into(), path.clone().into());
            contents.push(FileOp::WritePrivate { path, contents: credentials.unwrap_or_else(none).into() });
        }

        let mut env = if setup.is_in_image { Variables::new() } else { self.inherited.clone() };
        set_gpu_variables(setup, docker.as_ref(), &mut fixed, &mut env);
        // Hadoop's commands redirect their own output.
        let piped = !command.is_shell();
        let (program, args, logs) = match command {
            Command::Exact { program, args, is_own_binary } => {
                let identity = self.identity(setup);
                let of_node = identity.clone().into_iter().chain(fixed.clone()).collect();
                let without_shell = WithoutShell { markers: &markers, of_node: &of_node };
                self.admin.add_other_variables(&mut own, Some(&without_shell));
                // Sites point `TMPDIR` and the like at the directory that Hadoop gives every container.
                if own.values().any(|value| Path::new(value) == tmp) {
                    contents.push(FileOp::CreateDir { path: tmp, mode: PRIVATE_MODE });
                }
                env.extend(identity.into_iter().chain(own));
                (
                    if is_own_binary { Program::Mohair } else { Program::Named(program) },
                    args,
                    [STDOUT, STDERR],
                )
            }
            Command::Shell(line) => {
                self.admin.add_other_variables(&mut own, None);
                fixed.extend(self.identity(setup).into_iter().chain(self.services.clone()));
                contents.extend(supply_log_settings(&line, work_dir, &mut own));
                own.retain(|name, _| !fixed.contains_key(name) && name != "JVM_PID");
                env.insert(JVM_ARENAS.0.into(), JVM_ARENAS.1.into());
                let script = write_script(own, &line, &markers, setup.is_in_image, &mut env);
                contents.push(FileOp::CreateDir { path: tmp, mode: PRIVATE_MODE });
                contents.push(FileOp::WritePrivate { path: work_dir.join(SCRIPT), contents: script.into() });
                let (shell, args) = match setup.is_in_image {
                    // The image's entry point may change the directory first.
                    true => {
                        ("/bin/sh", vec!["-c".into(), SCRIPT_IN_IMAGE.into(), work_dir.join(SCRIPT).into()])
                    }
                    false => ("/bin/bash", vec![SCRIPT.into()]),
                };
                (Program::Named(shell.into()), args, [SCRIPT_STDOUT, SCRIPT_STDERR])
            }
        };
        env.extend(fixed);
        let [stdout, stderr] = logs.map(|name| Some(log_dir.join(name)));
        let launch = Launch {
            id: setup.id,
            user: setup.application.user.clone(),
            program,
            args,
            env: env.into_iter().collect(),
            work_dir: work_dir.clone(),
            stdout,
            stderr,
            piped,
            limits: Limits::default(),
            docker,
            gpus: setup.gpus.map(|(held, _)| held.minors()).unwrap_or_default(),
        };
        (launch, contents)
    }

    /// The daemon's variables, which yield to an image's own. Its `PATH` and its GPUs are of no use in there.
    pub(super) fn fallbacks(&self) -> Vec<(String, String)> {
        let pairs = self.inherited.iter().filter(|(name, _)| *name != "PATH" && *name != CUDA_DEVICES);
        pairs.filter_map(|(name, value)| Some((name.to_str()?.into(), value.to_str()?.into()))).collect()
    }

    /// The variables that the node sets, which an application cannot override.
    fn fixed_variables(&self, setup: &ContainerSetup) -> Variables {
        let ContainerSetup { id, application, workspace, .. } = setup;
        let locals = || workspace.roots.local.iter();
        let user_dir = |local: &PathBuf| dirs::user_dir(local, application.submitter()).join("");
        variables([
            ("CONTAINER_ID", id.to_string().into()),
            ("NM_HOST", self.node.host.to_string().into()),
            ("NM_PORT", self.node.port.to_string().into()),
            ("NM_HTTP_PORT", self.http_port.to_string().into()),
            ("LOCAL_DIRS", join(locals().map(|local| application.dir_in(local)), ",")),
            ("LOCAL_USER_DIRS", join(locals().map(user_dir), ",")),
            ("LOG_DIRS", join(workspace.log_dirs.iter(), ",")),
            ("PWD", workspace.work_dir.clone().into()),
        ])
    }

    /// `USER` is the submitter, whoever the container runs as, because Hadoop's masters take their identity
    /// from it.
    fn identity(&self, setup: &ContainerSetup) -> Variables {
        let own_home = || setup.workspace.files.account().home.clone().into();
        let submitter = OsString::from(setup.application.submitter());
        let home = self.home.as_ref().map_or_else(own_home, OsString::from);
        variables([("USER", submitter.clone()), ("LOGNAME", submitter), ("HOME", home)])
    }
}

/// Tells CUDA and NVIDIA's runtime which cards are the container's. It can override `env`, but not `fixed`.
fn set_gpu_variables(
    setup: &ContainerSetup,
    docker: Option<&Docker>,
    fixed: &mut Variables,
    env: &mut Variables,
) {
    if let Some((held, is_isolated)) = setup.gpus {
        fixed.insert(NVIDIA_DEVICES.into(), held.for_nvidia_runtime().into());
        // Many programs take only numbers in CUDA's variable, or choose a card only if it is unset.
        if docker.map_or(is_isolated, |docker| !docker.privileged) {
            env.remove(OsStr::new(CUDA_DEVICES));
        } else {
            env.insert(CUDA_DEVICES.into(), held.names().join(",").into());
        }
    } else if setup.is_in_image {
        // An image, or the application, may ask NVIDIA's runtime for every GPU.
        fixed.insert(NVIDIA_DEVICES.into(), "void".into());
    }
}

/// Returns the launch script. Variables that bash cannot export, such as `a.b`, go into `env`, from where
/// bash passes them on.
fn write_script(
    own: Variables,
    line: &str,
    markers: &Markers,
    is_in_image: bool,
    env: &mut Variables,
) -> String {
    let mut exported = BTreeMap::new();
    for (name, value) in own {
        let value = markers.replace(&value.to_string_lossy());
        match name.to_str().filter(|name| script::is_identifier(name)) {
            Some(name) => drop(exported.insert(name.to_owned(), value)),
            None => drop(env.insert(name, value.into())),
        }
    }
    script::write(&exported, &markers.replace(line), if is_in_image { SHELL_IN_IMAGE } else { "/bin/bash" })
}

/// MapReduce's JVMs log nothing without a file that Hadoop ships in its NodeManager's jar. Ours goes last on
/// the class path, so that a site's own copy wins.
fn supply_log_settings(line: &str, work_dir: &Path, own: &mut Variables) -> Vec<FileOp> {
    let is_wanted = line.contains(&format!("-Dlog4j.configuration={LOG_SETTINGS}"));
    let Some(class_path) = own.get_mut(OsStr::new("CLASSPATH")).filter(|_| is_wanted) else {
        return Vec::new();
    };
    class_path.push(":$PWD/.mohair");
    let dir = work_dir.join(".mohair");
    let contents = include_bytes!("container-log4j.properties").into();
    let file = FileOp::WritePrivate { path: dir.join(LOG_SETTINGS), contents };
    vec![FileOp::CreateDir { path: dir, mode: PRIVATE_MODE }, file]
}

fn variables<const N: usize>(pairs: [(&str, OsString); N]) -> Variables {
    pairs.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

fn join(parts: impl Iterator<Item = impl AsRef<OsStr>>, separator: &str) -> OsString {
    parts.map(|part| part.as_ref().to_owned()).collect::<Vec<_>>().join(OsStr::new(separator))
}

/// The value of one of the [`HADOOP_HOMES`], which the default class path mentions.
fn hadoop_home(name: &str) -> Option<OsString> {
    let (_, dir) = HADOOP_HOMES.iter().find(|(known, _)| *known == name)?;
    env::var_os("HADOOP_HOME").filter(|home| Path::new(home).join(dir).is_dir())
}

/// Finds Java, even without `JAVA_HOME`. This daemon does not need the variable, so it may not be set, but
/// Hadoop's commands start with `$JAVA_HOME/bin/java`.
fn java_home() -> Option<PathBuf> {
    env::var_os("JAVA_HOME").filter(|home| !home.is_empty()).map(PathBuf::from).or_else(|| {
        let java = env::split_paths(&env::var_os("PATH")?)
            .map(|dir| dir.join("java"))
            .find(|java| java.is_file())?;
        Some(java.canonicalize().ok()?.ancestors().nth(2)?.to_owned())
    })
}

/// The first number of the version, which is 1 up to Java 8.
fn java_version(home: &Path) -> Option<u32> {
    let release = fs::read_to_string(home.join("release")).ok()?;
    let version = release.lines().find_map(|line| line.strip_prefix("JAVA_VERSION=\""))?;
    version.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
