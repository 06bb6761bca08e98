//! Finds a container's image, and pulls it if need be.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};

use serde_json::Value;

use super::Job;
use crate::docker::{Docker, DockerError};

/// Returns Docker's description of the image.
pub(super) fn find_image(job: &mut Job, request: &Docker) -> Result<Value, DockerError> {
    let (engine, image) = (job.engine, &request.image);
    let inspect = || engine.call(&format!("GET /images/{image}/json"), None);
    let mut found = inspect()?;
    if found.status == 404 || request.always_pull {
        pull(job, image)?;
        found = inspect()?;
    }
    found.or_refusal(&format!("find the image {image:?}"))
}

/// Takes as long as it takes, unless the container is stopped. Hanging up cancels it.
fn pull(job: &mut Job, image: &str) -> Result<(), DockerError> {
    let (engine, action) = (job.engine, format!("pull the image {image:?}"));
    let connection = engine.send(&format!("POST /images/create?fromImage={image}"), None)?;
    let mut reply = UntilStopped { job, connection };
    if let status @ 300.. = engine.status(&mut reply)? {
        return engine.rest(status, reply)?.or_refusal(&action).map(drop);
    }
    for line in BufReader::new(reply).lines() {
        let line = line.map_err(|error| engine.unreachable(error))?;
        let progress = serde_json::from_str::<Value>(&line).unwrap_or_default();
        // Docker has deprecated `error`, and some other daemons send nothing else.
        if let Some(message) = progress["errorDetail"]["message"].as_str().or(progress["error"].as_str()) {
            return Err(DockerError::Refused { action, message: message.to_owned() });
        }
    }
    Ok(())
}

/// A reply that is read while the launcher's orders are taken.
struct UntilStopped<'a, 'b> {
    job: &'a mut Job<'b>,
    connection: File,
}

impl Read for UntilStopped<'_, '_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.job.is_stopped {
            if self.job.wait(Some(&self.connection), None) {
                return self.connection.read(buffer);
            }
        }
        Err(io::Error::other("the container was stopped"))
    }
}
