//! Racks from a table and from a script.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use mohair_conf::{Conf, DEFAULT_RACK, Racks};

// This is one test, because a script cannot be run while a child forked by another thread holds it open for
// writing.
#[test]
fn tables_and_scripts_name_racks_and_failures_name_the_script() {
    let dir = tempfile::tempdir().unwrap();
    let resolve = |pairs: &[(&str, &str)], file: &str| {
        let path = dir.path().join("topology");
        fs::write(&path, file).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
        let conf = Conf::from_pairs(pairs.iter().copied())
            .with("net.topology.table.file.name", path.display())
            .with("net.topology.script.file.name", path.display());
        Racks::from_conf(&conf)
            .unwrap()
            .resolve(&["127.0.0.2", "127.0.0.3"])
            .map_err(|error| error.to_string())
    };
    let table = [("net.topology.node.switch.mapping.impl", "org.apache.hadoop.net.TableMapping")];
    assert_eq!(resolve(&table, "# racks\r\n127.0.0.2\t/r1\r\nstray\r\n").unwrap(), ["/r1", DEFAULT_RACK]);

    let one_at_a_time = [("net.topology.script.number.args", "1")];
    assert_eq!(resolve(&one_at_a_time, "#!/bin/sh\necho /r${1##*.}").unwrap(), ["/r2", "/r3"]);
    assert_eq!(resolve(&[], "for ip; do echo /r${ip##*.}; done").unwrap(), ["/r2", "/r3"]);
    assert!(resolve(&[], "#!/bin/sh\necho /r").unwrap_err().contains("1 racks for 2 hosts"));
    assert!(resolve(&[], "#!/bin/sh\necho /a /b; exit 3").unwrap_err().contains("exit status: 3"));
    let brief = [("mohair.topology.script.timeout-ms", "50")];
    assert!(resolve(&brief, "#!/bin/sh\nsleep 60").unwrap_err().contains("topology failed: it ran past"));
}
