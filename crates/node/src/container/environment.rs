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

use super::Workspace;
use super::admin_env::{AdminEnv, WithoutShell};
use super::script::{self, Markers};
use super::spec::{Command, Spec, Variables};
use crate::application::Application;
use crate::folders::{self, PRIVATE};
use crate::gpu::{Assignment, CUDA_DEVICES, NVIDIA_DEVICES};
use crate::output::{SCRIPT_STDERR, SCRIPT_STDOUT, STDERR, STDOUT};
use crate::settings::{EnvironmentSettings, Settings};
use crate::shuffle;

const SCRIPT: &str = "launch_container.sh";
/// An image need not have bash, nor keep it in `/bin`.
const SCRIPT_IN_IMAGE: &str = r#"exec "$(command -v bash || echo sh)" "$0""#;
const SHELL_IN_IMAGE: &str = r#""${BASH:-sh}""#;
const CREDENTIALS: &str = "container_tokens";
const LOG_SETTINGS: &str = "container-log4j.properties";
const ADD_OPENS: &str = "--add-opens=java.base/java.lang=ALL-UNNAMED \
                         --add-exports=java.base/sun.net.dns=ALL-UNNAMED \
                         --add-exports=java.base/sun.net.util=ALL-UNNAMED";
/// Hadoop's start-up scripts set this, which keeps a JVM's native memory from growing with the cores.
const JVM_ARENAS: (&str, &str) = ("MALLOC_ARENA_MAX", "4");
/// Hadoop's start-up scripts set each of these to `HADOOP_HOME`, if that has the folder beside it.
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
    /// What each auxiliary service says of itself.
    services: Variables,
    /// From the daemon. An application's own values replace them.
    inherited: Variables,
    admin: AdminEnv,
    home: Option<String>,
    add_opens: &'static str,
}

/// The part of the environment that differs from one container to the next.
pub(super) struct Surroundings<'a> {
    pub id: ContainerId,
    pub application: &'a Application,
    pub workspace: &'a Workspace,
    pub log_dirs: &'a [PathBuf],
    pub is_in_image: bool,
    /// Its GPUs, on a node that has any, and whether the kernel hides the others from it.
    pub gpus: Option<(&'a Assignment, bool)>,
}

impl NodeEnvironment {
    pub(crate) fn capture(settings: &Settings, node: NodeId) -> Self {
        let EnvironmentSettings { inherited, admin, home } = &settings.environment;
        let conf_dir = settings.conf_dir.as_deref().and_then(|dir| std::path::absolute(dir).ok());
        let java_home = java_home();
        let look_up = |name: &str| match name {
            "HADOOP_CONF_DIR" if conf_dir.is_some() => conf_dir.clone().map(OsString::from),
            "JAVA_HOME" => java_home.clone().map(OsString::from),
            _ => env::var_os(name).or_else(|| hadoop_home(name)),
        };
        let services = settings.shuffle_port.iter().map(|port| shuffle::metadata(port.value));
        Self {
            node,
            http_port: settings.network.http_port,
            services: services
                .map(|it| {
                    (format!("NM_AUX_SERVICE_{}", it.key()).into(), BASE64_STANDARD.encode(it.value()).into())
                })
                .collect(),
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

    /// The launch, still without limits, and what to put in the working folder first.
    pub(super) fn compose(
        &self,
        spec: Spec,
        docker: Option<Docker>,
        around: &Surroundings,
    ) -> (Launch, Vec<FileOp>) {
        let Spec { command, variables: mut own, credentials, .. } = spec;
        let Workspace { work_dir, log_dir, .. } = around.workspace;
        let markers = Markers { log_dir: &log_dir.to_string_lossy(), add_opens: self.add_opens };
        let tmp = work_dir.join("tmp");

        let (mut fixed, mut contents) = (self.fixed_variables(around), Vec::new());
        if credentials.is_some() || command.is_shell() {
            let (path, none) = (work_dir.join(CREDENTIALS), || credentials::write(&Default::default()));
            fixed.insert("HADOOP_TOKEN_FILE_LOCATION".into(), path.clone().into());
            contents.push(FileOp::WritePrivate { path, contents: credentials.unwrap_or_else(none).into() });
        }

        let mut env = if around.is_in_image { Variables::new() } else { self.inherited.clone() };
        if let Some((held, is_isolated)) = around.gpus {
            fixed.insert(NVIDIA_DEVICES.into(), held.for_nvidia_runtime().into());
            // Many programs take only numbers in CUDA's variable, or choose a card only if it is unset.
            if docker.as_ref().map_or(is_isolated, |docker| !docker.privileged) {
                env.remove(OsStr::new(CUDA_DEVICES));
            } else {
                env.insert(CUDA_DEVICES.into(), held.names().join(",").into());
            }
        } else if around.is_in_image {
            // An image, or the application, may ask NVIDIA's runtime for every GPU.
            fixed.insert(NVIDIA_DEVICES.into(), "void".into());
        }
        // Hadoop's commands redirect their own output.
        let piped = !command.is_shell();
        let (program, args, logs) = match command {
            Command::Exact { program, args, is_own_binary } => {
                let identity = self.identity(around);
                let of_node = identity.clone().into_iter().chain(fixed.clone()).collect();
                let without_shell = WithoutShell { markers: &markers, of_node: &of_node };
                self.admin.add_other_variables(&mut own, Some(&without_shell));
                // Sites point `TMPDIR` and the like at the folder that Hadoop gives every container.
                if own.values().any(|value| Path::new(value) == tmp) {
                    contents.push(FileOp::CreateDir { path: tmp, mode: PRIVATE });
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
                fixed.extend(self.identity(around).into_iter().chain(self.services.clone()));
                contents.extend(supply_log_settings(&line, work_dir, &mut own));
                own.retain(|name, _| !fixed.contains_key(name) && name != "JVM_PID");
                env.insert(JVM_ARENAS.0.into(), JVM_ARENAS.1.into());
                let script = write_script(own, &line, &markers, around.is_in_image, &mut env);
                contents.push(FileOp::CreateDir { path: tmp, mode: PRIVATE });
                contents.push(FileOp::WritePrivate { path: work_dir.join(SCRIPT), contents: script.into() });
                let (shell, args) = match around.is_in_image {
                    // The image's entry point may change the folder first.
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
            id: around.id,
            user: around.application.user.clone(),
            program,
            args,
            env: env.into_iter().collect(),
            work_dir: work_dir.clone(),
            stdout,
            stderr,
            piped,
            limits: Limits::default(),
            docker,
            gpus: around.gpus.map(|(held, _)| held.minors()).unwrap_or_default(),
        };
        (launch, contents)
    }

    /// The daemon's variables, which yield to an image's own. Its `PATH` and its GPUs are of no use in there.
    pub(super) fn fallbacks(&self) -> Vec<(String, String)> {
        let pairs = self.inherited.iter().filter(|(name, _)| *name != "PATH" && *name != CUDA_DEVICES);
        pairs.filter_map(|(name, value)| Some((name.to_str()?.into(), value.to_str()?.into()))).collect()
    }

    /// What no application can replace.
    fn fixed_variables(&self, around: &Surroundings) -> Variables {
        let Surroundings { id, application, workspace, log_dirs, .. } = around;
        let locals = || workspace.roots.local.iter();
        let of_user = |local: &PathBuf| folders::of_user(local, &application.submitter).join("");
        variables([
            ("CONTAINER_ID", id.to_string().into()),
            ("NM_HOST", self.node.host.to_string().into()),
            ("NM_PORT", self.node.port.to_string().into()),
            ("NM_HTTP_PORT", self.http_port.to_string().into()),
            ("LOCAL_DIRS", join(locals().map(|local| application.folder_in(local)), ",")),
            ("LOCAL_USER_DIRS", join(locals().map(of_user), ",")),
            ("LOG_DIRS", join(log_dirs.iter(), ",")),
            ("PWD", workspace.work_dir.clone().into()),
        ])
    }

    /// `USER` is the submitter whoever the container runs as: Hadoop's AMs take their identity from it.
    fn identity(&self, around: &Surroundings) -> Variables {
        let own_home = || around.workspace.files.account().home.clone().into();
        let submitter = OsString::from(&around.application.submitter);
        let home = self.home.as_ref().map_or_else(own_home, OsString::from);
        variables([("USER", submitter.clone()), ("LOGNAME", submitter), ("HOME", home)])
    }
}

/// Variables that bash cannot export, such as `a.b`, go into `env`, from where it passes them on.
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
    let (folder, contents) = (work_dir.join(".mohair"), include_bytes!("container-log4j.properties").into());
    let file = FileOp::WritePrivate { path: folder.join(LOG_SETTINGS), contents };
    vec![FileOp::CreateDir { path: folder, mode: PRIVATE }, file]
}

fn variables<const N: usize>(pairs: [(&str, OsString); N]) -> Variables {
    pairs.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

fn join(parts: impl Iterator<Item = impl AsRef<OsStr>>, separator: &str) -> OsString {
    parts.map(|part| part.as_ref().to_owned()).collect::<Vec<_>>().join(OsStr::new(separator))
}

/// The value of one of the [`HADOOP_HOMES`], which the default class path mentions.
fn hadoop_home(name: &str) -> Option<OsString> {
    let (_, folder) = HADOOP_HOMES.iter().find(|(known, _)| *known == name)?;
    env::var_os("HADOOP_HOME").filter(|home| Path::new(home).join(folder).is_dir())
}

/// Hadoop's commands start with `$JAVA_HOME/bin/java`, and this daemon has no need of the variable itself.
fn java_home() -> Option<PathBuf> {
    env::var_os("JAVA_HOME").filter(|home| !home.is_empty()).map(PathBuf::from).or_else(|| {
        let java =
            env::split_paths(&env::var_os("PATH")?).map(|dir| dir.join("java")).find(|it| it.is_file())?;
        Some(java.canonicalize().ok()?.ancestors().nth(2)?.to_owned())
    })
}

/// The first number of the version, which is 1 up to Java 8.
fn java_version(home: &Path) -> Option<u32> {
    let release = fs::read_to_string(home.join("release")).ok()?;
    let version = release.lines().find_map(|line| line.strip_prefix("JAVA_VERSION=\""))?;
    version.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
