//! A real S3 server on loopback: MinIO, as `tests/clients/fetch` leaves it.

mod gateway;

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use rusty_s3::{Bucket, Credentials, S3Action, UrlStyle};
use tempfile::TempDir;
use ureq::Agent;

pub use self::gateway::{Action, Gateway};
use super::{Run, Running, Site, own_loopback_address, repository, skip, unconfigured, wait_for};

const KEY: &str = "test-key";
const SECRET: &str = "test-secret";
pub const KMS_KEY_ID: &str = "test-kms-key";
const KMS_KEY: &str = "a21zLWtleS1vZi10aGUtdGVzdHMtMzItYnl0ZXMhISE=";
const SIGNATURE_LIFE: Duration = Duration::from_secs(600);

/// A running server with one bucket, `s3a://bucket`. It is stopped when dropped.
pub struct S3 {
    endpoint: String,
    bucket: Bucket,
    process: Running,
    dir: TempDir,
}

impl S3 {
    /// Starts the server, or skips the test and returns `None`.
    #[track_caller]
    pub fn start() -> Option<Self> {
        let s3 = Self::launch("http")?;
        let create = || s3.bucket.create_bucket(&Credentials::new(KEY, SECRET)).sign(SIGNATURE_LIFE);
        wait_for("MinIO", || agent().put(create().as_str()).send_empty().ok());
        Some(s3)
    }

    /// Starts a server whose [certificate](Self::certificate) clients must trust. [`S3::put`] does not work
    /// with it.
    #[track_caller]
    pub fn start_with_tls() -> Option<Self> {
        let mut s3 = Self::launch("https")?;
        s3.process.wait_for_line("API: https://");
        Some(s3)
    }

    #[track_caller]
    fn launch(scheme: &str) -> Option<Self> {
        let program = repository().join(".clients/minio/bin/minio");
        if !program.exists() {
            skip("MinIO is missing; tests/run fetches it if micromamba is installed");
            return None;
        }
        let dir = tempfile::tempdir().unwrap();
        let host = own_loopback_address();
        if scheme == "https" {
            fs::create_dir_all(dir.path().join("data/bucket")).unwrap();
            let script = format!(
                "mkdir certs; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 \
                 -subj /CN=minio -addext subjectAltName=IP:{host} -addext basicConstraints=critical,CA:FALSE \
                 -keyout certs/private.key -out certs/public.crt"
            );
            Command::new("sh").args(["-ec", &script]).current_dir(&dir).finish().success();
        }
        let address = format!("{host}:9000");
        let mut minio = unconfigured(program);
        minio.env("MINIO_KMS_SECRET_KEY", format!("{KMS_KEY_ID}:{KMS_KEY}"));
        minio.envs([("MINIO_UPDATE", "off"), ("MINIO_BROWSER", "off"), ("MINIO_CI_CD", "on")]);
        minio.envs([("MINIO_ROOT_USER", KEY), ("MINIO_ROOT_PASSWORD", SECRET)]).current_dir(&dir);
        let process = minio.args(["server", "--certs-dir", "certs", "--address", &address, "data"]).start();

        let endpoint = format!("{scheme}://{address}");
        let bucket = Bucket::new(endpoint.parse().unwrap(), UrlStyle::Path, "bucket", "us-east-1").unwrap();
        Some(Self { endpoint, bucket, process, dir })
    }

    pub fn certificate(&self) -> PathBuf {
        self.dir.path().join("certs/public.crt")
    }

    pub fn gateway(&self) -> Gateway {
        Gateway::start(self.endpoint.trim_start_matches("http://"))
    }

    /// Makes the site reach this server through `gateway`. `more` also goes in `core-site.xml`.
    pub fn configure(&self, site: &Site, gateway: &Gateway, more: &[(&str, &str)]) {
        let endpoint = gateway.endpoint();
        site.write_settings(
            "core-site.xml",
            &[&[("fs.s3a.endpoint", &*endpoint)], &self.settings()[1..], more].concat(),
        );
    }

    /// Whether any of the server's files holds `text` unencrypted.
    pub fn has_on_disk(&self, text: &str) -> bool {
        Command::new("grep").args(["-rqF", text]).arg(self.dir.path().join("data/bucket")).finish().code != 1
    }

    /// What clients need in `core-site.xml`.
    pub fn settings(&self) -> [(&str, &str); 4] {
        [
            ("fs.s3a.endpoint", &self.endpoint),
            ("fs.s3a.path.style.access", "true"),
            ("fs.s3a.access.key", KEY),
            ("fs.s3a.secret.key", SECRET),
        ]
    }

    pub fn put(&self, key: &str, bytes: &[u8]) {
        let url = self.bucket.put_object(Some(&Credentials::new(KEY, SECRET)), key).sign(SIGNATURE_LIFE);
        agent().put(url.as_str()).send(bytes).unwrap();
    }
}

fn agent() -> Agent {
    Agent::config_builder().proxy(None).timeout_global(Some(super::DEADLINE)).build().into()
}
