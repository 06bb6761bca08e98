//! Aggregated logs in a local directory: the layout, the format, damage and retention.

use std::fs;
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::PathBuf;

use mohair_conf::Conf;
use mohair_model::ApplicationId;
use mohair_storage::{LogError, LogStore, Upload};
use tempfile::TempDir;

const APPLICATION: ApplicationId = ApplicationId { cluster_timestamp: 7, sequence: 10_042 };
const FILE: &str = "deep/root/alice/bucket-logs-tfile/0042/application_7_10042/host_1";

struct Site {
    dir: TempDir,
    store: LogStore,
}

impl Site {
    /// A site that has uploaded `stdout` and two short logs, from two disks.
    fn new(compression: &str, stdout: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let conf = Conf::default()
            .with("yarn.nodemanager.remote-app-log-dir", dir.path().join("deep/root").display())
            .with("yarn.nodemanager.log-aggregation.compression-type", compression);
        let site = Self { dir, store: LogStore::from_conf(&conf).unwrap() };
        for (disk, number, name, text) in
            [("a", 1, "stdout", stdout), ("b", 1, "empty", ""), ("b", 2, "🧶", "x")]
        {
            let container = site.path(disk).join(APPLICATION.attempt(1).container(0, number).to_string());
            fs::create_dir_all(&container).unwrap();
            fs::write(container.join(name), text).unwrap();
            symlink(container.join(name), container.join("link")).unwrap();
        }
        site.store.make_root().unwrap();
        site.upload();
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    fn upload(&self) {
        let dirs = ["a", "b", "absent"].map(|disk| self.path(disk)).into();
        let upload = Upload { owner: "alice".into(), acls: Vec::new(), node: "host_1".into(), dirs };
        self.store.upload(APPLICATION, &upload, 99).unwrap();
    }

    fn read(&self) -> Result<Vec<String>, LogError> {
        let mut logs = Vec::new();
        for file in self.store.files(APPLICATION, None)? {
            file.read(|log, contents| {
                logs.push(format!(
                    "{} {}: {}",
                    log.container.sequence(),
                    log.name,
                    io::read_to_string(contents)?
                ));
                Ok(())
            })?;
        }
        Ok(logs)
    }
}

#[test]
fn logs_come_back_as_they_were_and_links_are_left_out() {
    let long = "a line\n".repeat(50_000);
    for compression in ["none", "gz"] {
        let site = Site::new(compression, &long);
        assert_eq!(site.read().unwrap(), ["1 empty: ", &format!("1 stdout: {long}"), "2 🧶: x"]);
        let file = fs::metadata(site.path(FILE)).unwrap();
        assert_eq!((file.mode() & 0o777, file.len() < 10_000), (0o640, compression == "gz"));
        assert_eq!(fs::metadata(site.path("deep/root")).unwrap().mode() & 0o1777, 0o1777);
    }
}

/// The samples were written by `Site::new(compression, "out")` and must never change.
#[test]
fn the_committed_samples_still_open() {
    for compression in ["none", "gz"] {
        let site = Site::new(compression, "another text");
        let sample = format!("{}/tests/samples/logs-1-{compression}.tfile", env!("CARGO_MANIFEST_DIR"));
        fs::copy(sample, site.path(FILE)).unwrap();
        assert_eq!(site.read().unwrap(), ["1 empty: ", "1 stdout: out", "2 🧶: x"]);
    }
}

#[test]
fn a_second_upload_keeps_the_first_and_adds_only_what_is_new() {
    let site = Site::new("none", "out");
    let names = || {
        let files = site.store.files(APPLICATION, Some("alice")).unwrap();
        files.into_iter().map(|file| file.status.name).collect::<Vec<_>>()
    };
    site.upload();
    // This imitates a crash in the middle of deleting the local copy.
    fs::remove_dir_all(site.path("b")).unwrap();
    site.upload();
    assert_eq!(names(), ["host_1"]);

    let later = site.path("a").join(APPLICATION.attempt(1).container(0, 3).to_string());
    fs::create_dir(&later).unwrap();
    fs::write(later.join("stdout"), "later").unwrap();
    site.upload();
    assert_eq!(names(), ["host_1", "host_1_99"]);
    assert_eq!(site.read().unwrap(), ["1 empty: ", "1 stdout: out", "2 🧶: x", "3 stdout: later"]);
}

#[test]
fn the_older_layout_is_read_and_drafts_are_not() {
    let site = Site::new("none", "out");
    let older = site.path("deep/root/alice/logs/application_7_10042");
    fs::create_dir_all(&older).unwrap();
    fs::rename(site.path(FILE), older.join("host_1")).unwrap();
    fs::write(older.join("host_2.tmp"), "half").unwrap();
    assert_eq!(site.read().unwrap().len(), 3);
}

#[test]
fn damage_anywhere_is_an_error_or_harmless_and_never_a_panic() {
    for compression in ["none", "gz"] {
        let site = Site::new(compression, "out");
        let sound = fs::read(site.path(FILE)).unwrap();
        for offset in 0..sound.len() {
            fs::write(site.path(FILE), &sound[..offset]).unwrap();
            let error = site.read().unwrap_err().to_string();
            assert!(error.contains(FILE), "{error}");
            for byte in [0x00, 0x7f, 0x87, 0xff] {
                fs::write(site.path(FILE), [&sound[..offset], &[byte], &sound[offset + 1..]].concat())
                    .unwrap();
                assert!(site.read().unwrap_or_default().len() <= 3);
            }
        }
    }
}

#[test]
fn retention_deletes_only_old_logs_of_ended_applications() {
    let site = Site::new("none", "out");
    let expire = |time_ms, has_ended| {
        let (deleted, failure) = site.store.expire(time_ms, |_| has_ended);
        assert!(failure.is_none(), "{failure:?}");
        (deleted, site.path(FILE).exists())
    };
    assert_eq!(expire(1000, true), (0, true));
    assert_eq!(expire(i64::MAX, false), (0, true));
    assert_eq!(expire(i64::MAX, true), (1, false));
}
