//! Aggregated logs, which any user may have written.

use std::{fs, io};

use mohair_conf::Conf;
use mohair_model::ApplicationId;
use mohair_storage::LogStore;

use super::Reader;

pub const TFILE: Reader = Reader {
    name: "tfile",
    read,
    samples: || {
        let plain = include_bytes!("../../crates/storage/tests/samples/logs-1-none.tfile");
        vec![plain.into(), include_bytes!("../../crates/storage/tests/samples/logs-1-gz.tfile").into()]
    },
};

fn read(input: &[u8]) -> bool {
    let root = tempfile::tempdir().unwrap();
    let dir = root.path().join("ann/logs/application_7_0001");
    fs::create_dir_all(&dir).unwrap();
    fs::write(dir.join("host_1"), input).unwrap();
    let conf = Conf::default().with("yarn.nodemanager.remote-app-log-dir", root.path().display());
    let application = ApplicationId { cluster_timestamp: 7, sequence: 1 };
    let files = LogStore::from_conf(&conf).unwrap().files(application, Some("ann")).unwrap();
    let mut are_whole = true;
    let read = files[0].read(|log, contents| {
        are_whole &= io::copy(contents, &mut io::sink())? == log.bytes;
        Ok(())
    });
    assert!(are_whole || read.is_err(), "a log that is cut short passed for whole");
    read.is_ok()
}
