//! A container's launch context, checked and put into the node's own terms.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use mohair_storage::{Location, UnpackMode};
use mohair_wire::credentials::{self, CredentialsError};
use mohair_wire::proto::{self, LocalResourceType, LocalResourceVisibility};

pub(crate) type Variables = BTreeMap<OsString, OsString>;

/// What is wrong with a launch context. Each message completes "could not be launched: ...".
#[derive(Debug, thiserror::Error)]
pub(crate) enum SpecError {
    #[error("its launch context has no command")]
    NoCommand,
    #[error(transparent)]
    Credentials(#[from] CredentialsError),
    #[error("{name:?} cannot be the name of a variable")]
    VariableName { name: OsString },
    #[error("the variable {name:?} holds a NUL byte")]
    VariableValue { name: OsString },
    #[error("the name {name:?} of a local resource leads outside its working folder")]
    ResourceOutside { name: String },
    #[error("the local resource {name:?} has no URL")]
    ResourceWithoutUrl { name: String },
}

/// What a master wants a container to run.
#[derive(Debug)]
pub(crate) struct Spec {
    pub command: Command,
    /// Hadoop's command, before its parts were joined.
    parts: Vec<String>,
    pub variables: Variables,
    /// The contents of the credentials file, if the context had any.
    pub credentials: Option<Bytes>,
    pub resources: Vec<Resource>,
}

#[derive(Debug)]
pub(crate) enum Command {
    /// A command as Hadoop's masters send it: one line for bash, with its markers still in it.
    Shell(String),
    /// A command as `mohair run` sends it, which no shell reads.
    Exact { program: OsString, args: Vec<OsString>, is_own_binary: bool },
}

/// A file that the container needs, which Hadoop calls a `LocalResource`.
#[derive(Debug)]
pub(crate) struct Resource {
    /// Where to link the file, relative to the working directory and inside it.
    pub link: PathBuf,
    pub location: Location,
    pub modified_ms: i64,
    pub treatment: UnpackMode,
    pub visibility: LocalResourceVisibility,
}

impl Spec {
    pub(super) fn read(context: proto::ContainerLaunchContext) -> Result<Self, SpecError> {
        let text = |bytes: &[u8]| OsStr::from_bytes(bytes).to_owned();
        let mut variables: Variables =
            context.environment.iter().map(|pair| (pair.key().into(), pair.value().into())).collect();
        for pair in context.exec.iter().flat_map(|exec| &exec.environment) {
            let mut parts = pair.splitn(2, |&byte| byte == b'=').map(text);
            variables.insert(parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        }
        check_variables(&variables)?;

        let command = match &context.exec {
            Some(exec) => exec.argv.split_first().map(|(program, args)| Command::Exact {
                program: text(program),
                args: args.iter().map(|arg| text(arg)).collect(),
                is_own_binary: exec.own_binary(),
            }),
            None => Some(Command::Shell(context.command.join(" "))),
        };
        let credentials = context.tokens.filter(|bytes| !bytes.is_empty()).map(credentials::read).transpose();
        Ok(Self {
            command: command.ok_or(SpecError::NoCommand)?,
            variables,
            credentials: credentials?.as_ref().map(credentials::write),
            resources: context.local_resources.iter().map(Resource::read).collect::<Result<_, _>>()?,
            parts: context.command,
        })
    }

    /// Refuses an empty command. Only an image's entry point can do without one.
    pub(super) fn require_command(&self) -> Result<(), SpecError> {
        match &self.command {
            Command::Shell(line) if line.trim().is_empty() => Err(SpecError::NoCommand),
            _ => Ok(()),
        }
    }

    /// Turns the command into arguments for an image's entry point. As in Hadoop, no shell reads them, and
    /// commas divide them.
    pub(super) fn pass_to_entry_point(&mut self) {
        if self.command.is_shell() {
            let words = self.parts.iter().flat_map(|part| part.split(',')).filter(|word| !word.is_empty());
            let args = words.map(OsString::from).collect();
            self.command = Command::Exact { program: OsString::new(), args, is_own_binary: false };
        }
    }
}

fn check_variables(variables: &Variables) -> Result<(), SpecError> {
    for (name, value) in variables {
        if name.is_empty() || name.as_bytes().contains(&b'=') || name.as_bytes().contains(&0) {
            return Err(SpecError::VariableName { name: name.clone() });
        }
        if value.as_bytes().contains(&0) {
            return Err(SpecError::VariableValue { name: name.clone() });
        }
    }
    Ok(())
}

impl Command {
    pub(crate) fn is_shell(&self) -> bool {
        matches!(self, Self::Shell(_))
    }

    pub(crate) fn first_word(&self) -> String {
        match self {
            Self::Shell(line) => {
                line.split_whitespace().next().unwrap_or_default().chars().take(200).collect()
            }
            Self::Exact { program, .. } => program.to_string_lossy().into_owned(),
        }
    }
}

impl Resource {
    fn read(entry: &proto::StringLocalResourceMap) -> Result<Self, SpecError> {
        let name = entry.key();
        let link: PathBuf = Path::new(name).components().filter(|part| *part != Component::CurDir).collect();
        if link.file_name().is_none() || !link.components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(SpecError::ResourceOutside { name: name.to_owned() });
        }
        let incomplete = || SpecError::ResourceWithoutUrl { name: name.to_owned() };
        let resource = entry.value.as_ref().ok_or_else(incomplete)?;
        let url = resource.resource.as_ref().ok_or_else(incomplete)?;
        let port = url.port.filter(|&port| port > 0).map(|port| format!(":{port}")).unwrap_or_default();
        Ok(Self {
            link,
            location: Location {
                scheme: url.scheme().to_owned(),
                authority: format!("{}{port}", url.host()),
                path: url.file().to_owned(),
            },
            modified_ms: resource.timestamp(),
            // For a field that is not set, prost's getter would give the enum's first value, which is not the
            // default.
            treatment: match (resource.r#type.map(|_| resource.r#type()), &resource.pattern) {
                (Some(LocalResourceType::File) | None, _) => UnpackMode::Copy,
                (Some(LocalResourceType::Pattern), Some(pattern)) => {
                    UnpackMode::UnpackMatching(pattern.clone())
                }
                (Some(LocalResourceType::Pattern), None) => UnpackMode::UnpackMatching(".*".to_owned()),
                (Some(LocalResourceType::Archive), _) => UnpackMode::Unpack,
            },
            visibility: resource
                .visibility
                .map_or(LocalResourceVisibility::Application, |_| resource.visibility()),
        })
    }
}
