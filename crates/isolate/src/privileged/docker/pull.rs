//! Finds a container's image, and pulls it if need be.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use serde_json::Value;

use super::launch::DockerLaunch;
use crate::docker::Docker;
use crate::error::DockerError;

/// Returns Docker's description of the image, after pulling it if necessary.
pub(super) fn find_image(docker_launch: &mut DockerLaunch, request: &Docker) -> Result<Value, DockerError> {
    let engine = docker_launch.engine;
    let image = &request.image;
    let inspect = || engine.call(&format!("GET /images/{image}/json"), None);
    let mut found = inspect()?;
    if found.status == 404 || request.always_pull {
        pull(docker_launch, image)?;
        found = inspect()?;
    }
    found.into_body(&format!("find the image {image:?}"))
}

/// Pulls the image, with no timeout. Stopping the container closes the connection, which cancels the pull.
fn pull(docker_launch: &mut DockerLaunch, image: &str) -> Result<(), DockerError> {
    let engine = docker_launch.engine;
    let action = format!("pull the image {image:?}");
    let connection = engine.send(&format!("POST /images/create?fromImage={image}"), None)?;
    let mut reply = UntilStopped { docker_launch, connection };
    if let status @ 300.. = engine.status(&mut reply)? {
        return engine.rest(status, reply)?.into_body(&action).map(drop);
    }
    for line in BufReader::new(reply).lines() {
        let line = line.map_err(|error| engine.unreachable(error))?;
        let progress = serde_json::from_str::<Value>(&line).unwrap_or_default();
        // Docker has deprecated the `error` field, but some other daemons send nothing else.
        if let Some(message) = progress["errorDetail"]["message"].as_str().or(progress["error"].as_str()) {
            return Err(DockerError::Refused { action, message: message.to_owned() });
        }
    }
    Ok(())
}

/// Reads a reply while taking the launcher's commands, and fails once the container is stopped.
struct UntilStopped<'a, 'b> {
    docker_launch: &'a mut DockerLaunch<'b>,
    connection: File,
}

impl Read for UntilStopped<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.docker_launch.is_stopped {
            if self.docker_launch.wait(Some(&self.connection), None) {
                return self.connection.read(buffer);
            }
        }
        Err(io::Error::other("the container was stopped"))
    }
}
