//! Archives as ordinary tools write them. The storage crate's tests have the hostile ones.

use std::process::Command;

use crate::support::{Cluster, Run, has_programs};

const MAKE_ARCHIVES: &str = r#"
mkdir -p env/lib; echo module > env/lib/m.py; ln -s lib env/lib64
tar -C env -cf linked.tar lib64 lib64/m.py
tar -C env -czf padded.tgz lib; truncate -s 10240 padded.tgz
tar -C env -cPf absolute.tar --transform 's,^,/,' lib
python3 -c '
import zipfile
with zipfile.ZipFile("bzip2.zip", "w", zipfile.ZIP_BZIP2) as archive:
    archive.writestr("lib/m.py", "module\n")
with zipfile.ZipFile("windows.zip", "w") as archive:
    entry = zipfile.ZipInfo("lib\\m.py")
    entry.create_system = 0
    archive.writestr(entry, "module\n")
'"#;

#[test]
fn archives_that_hadoop_takes_are_unpacked() {
    if !has_programs(&["tar", "python3"]) {
        return;
    }
    let cluster = Cluster::up("");
    Command::new("sh").args(["-ec", MAKE_ARCHIVES]).current_dir(cluster.path()).finish().success();
    let unpacks = |name: &&str| {
        let flags = format!("--archive {}#it", cluster.path().join(name).display());
        cluster.run(&flags, "cat it/lib/m.py").stdout == "module\n"
    };
    let names = ["linked.tar", "padded.tgz", "absolute.tar", "bzip2.zip", "windows.zip"];
    assert_eq!(Vec::from_iter(names.into_iter().filter(unpacks)), names);
}
