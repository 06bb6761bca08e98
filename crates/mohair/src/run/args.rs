//! The flags of `mohair run`, and the job they describe.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use anyhow::Context;
use clap::builder::{OsStringValueParser, TypedValueParser};
use mohair_client::proto::LocalResourceType;
use mohair_client::{Client, Job};
use mohair_conf::Conf;
use mohair_model::{GPU, MILLI, Resources, parse_memory_mb, parse_thousandths};

use super::files;
use crate::context::Overrides;

const EXAMPLES: &str = "\
Examples:
  mohair run -n 4 --memory 256M -- sh -c 'echo $CONTAINER_ID'
  mohair run --vcores 0.5 --file train.py --archive data.tgz#data -- python3 train.py data
  mohair run --detach --queue batch -n 100 -- /shared/bin/crunch";

#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// How many containers run the command
    #[arg(short = 'n', long = "containers", value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    pub count: u32,
    /// Memory for each container, such as 256M or 2G
    #[arg(long, value_name = "SIZE", default_value = "512M", value_parser = parse_memory)]
    memory: i64,
    /// Cores for each container; fractions count
    #[arg(long, value_name = "N", default_value = "1", value_parser = parse_vcores)]
    vcores: i64,
    /// A hard cap on CPU time, in YARN Compute Units: 720 is one core
    #[arg(long, value_name = "N", conflicts_with = "vcores")]
    ycus: Option<u32>,
    /// GPUs for each container
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    gpus: u32,
    /// Any resources, over the flags above: memory-mb=3072,vcores=1,yarn.io/gpu=2
    #[arg(long, value_name = "NAME=AMOUNT,...")]
    resources: Vec<String>,
    /// The most that the job may hold on any one node: memory-mb=26624,containers=3
    #[arg(long, value_name = "NAME=AMOUNT,...", value_delimiter = ',')]
    node_limit: Vec<String>,
    /// Grant the first N containers together, or not at all
    #[arg(long, value_name = "N")]
    gang: Option<u32>,
    /// The application's name [default: the program's]
    #[arg(long)]
    name: Option<String>,
    /// The queue to run in
    #[arg(long, value_name = "Q")]
    queue: Option<String>,
    /// The application's priority; higher goes first
    #[arg(long, value_name = "N")]
    priority: Option<i32>,
    /// Run on the nodes with this label
    #[arg(long)]
    label: Option<String>,
    /// An application tag
    #[arg(long = "tag", value_name = "T")]
    tags: Vec<String>,
    /// Set a variable in every container; K alone passes on yours
    #[arg(long = "env", value_name = "K=V", value_parser = OsStringValueParser::new().try_map(parse_variable))]
    environment: Vec<(OsString, OsString)>,
    /// Copy a file, a folder or a URL (hdfs://, viewfs://, s3a://) into every working folder; F#NAME renames it
    #[arg(long = "file", value_name = "F")]
    files: Vec<String>,
    /// Unpack a zip, jar, tar, tar.gz or tgz into every working folder; F#NAME names the folder
    #[arg(long = "archive", value_name = "F")]
    archives: Vec<String>,
    /// Run in this Docker image, on nodes that can
    #[arg(long, value_name = "IMAGE")]
    docker: Option<String>,
    /// Print the application's id once it is accepted, and leave it running
    #[arg(long)]
    pub detach: bool,
    #[command(flatten)]
    pub overrides: Overrides,
    /// The program and its arguments. No shell reads them
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Args {
    pub fn may_want_gpus(&self) -> bool {
        self.gpus > 0 || self.resources.iter().any(|text| text.contains(GPU))
    }

    /// Builds the job. It may ask the cluster for its resource types, and a store for a file's size.
    pub async fn job(&self, client: &Client, conf: &Conf) -> anyhow::Result<Job> {
        if let Some(gang) = self.gang.filter(|&gang| gang > self.count) {
            anyhow::bail!(
                "a gang of {gang} can never form from -n {}; raise -n, or lower --gang",
                self.count
            );
        }
        let mut job = Job {
            count: self.count,
            size: Resources::new(self.memory, self.vcores),
            environment: self.environment.clone(),
            name: self.name.clone(),
            queue: self.queue.clone(),
            priority: self.priority,
            label: self.label.clone(),
            tags: self.tags.clone(),
            ..Job::new(&self.command)
        };
        if self.gpus > 0 || !self.resources.is_empty() {
            job.types = client.resource_types().await?;
        }
        if self.gpus > 0 {
            let index =
                job.types.require(GPU).context("--gpus: the largest possible container has 0 GPUs")?;
            job.size.set(index, i64::from(self.gpus) * MILLI);
        }
        for text in &self.resources {
            job.types.parse_into(text, &mut job.size).context("--resources")?;
        }
        job.tags.extend(self.ycus.map(|ycus| format!("mohair.ycus={ycus}")));
        job.tags.extend(self.gang.map(|gang| format!("mohair.gang={gang}")));
        job.tags.extend(self.node_limit.iter().map(|limit| format!("mohair.node-limit.{}", limit.trim())));
        if let Some(image) = &self.docker {
            job.use_docker_image(image);
        }
        for file in &self.files {
            files::attach(&mut job, conf, file, LocalResourceType::File).await.context("--file")?;
        }
        for archive in &self.archives {
            files::attach(&mut job, conf, archive, LocalResourceType::Archive).await.context("--archive")?;
        }
        Ok(job)
    }
}

fn parse_memory(text: &str) -> Result<i64, &'static str> {
    parse_memory_mb(text).filter(|&size| size > 0).ok_or("write a size above zero, such as 512M or 2G")
}

fn parse_vcores(text: &str) -> Result<i64, &'static str> {
    let range = 1..=i64::from(i32::MAX) * MILLI;
    parse_thousandths(text)
        .filter(|milli| range.contains(milli))
        .ok_or("write a number from 0.001 up, such as 2 or 0.5")
}

fn parse_variable(text: OsString) -> Result<(OsString, OsString), &'static str> {
    let bytes = text.as_bytes();
    match bytes.iter().position(|&byte| byte == b'=') {
        Some(0) => Err("write NAME=VALUE"),
        Some(at) => Ok((OsString::from_vec(bytes[..at].into()), OsString::from_vec(bytes[at + 1..].into()))),
        None => {
            std::env::var_os(&text).map(|value| (text, value)).ok_or("it is not set here; write NAME=VALUE")
        }
    }
}
