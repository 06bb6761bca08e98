//! Fetching local files, directories and archives, sound and hostile.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;

use flate2::Compression;
use flate2::write::GzEncoder;
use mohair_storage::{Fetch, Location, Problem, Stores, UnpackMode};
use tar::EntryType::{self, Directory, Link, Regular, Symlink};
use tempfile::TempDir;
use zip::write::SimpleFileOptions;

struct Site(TempDir);

impl Site {
    fn new() -> Self {
        let site = Self(TempDir::new().unwrap());
        set_mode(site.0.path(), 0o755);
        site
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    fn request(&self, name: &str, treatment: UnpackMode) -> Fetch {
        let modified = fs::metadata(self.path(name))
            .map(|metadata| metadata.mtime() * 1000 + metadata.mtime_nsec() / 1_000_000);
        Fetch {
            location: Location::local(self.path(name).to_str().unwrap()),
            modified_ms: modified.unwrap_or(0),
            treatment,
            public: false,
            unpacked_bytes_max: 4 << 20,
        }
    }

    fn run(&self, fetch: &Fetch) -> Result<PathBuf, Problem> {
        let dir = self.path("copy");
        let _ = fs::remove_dir_all(&dir);
        fetch.run(&Stores::default(), &dir, &AtomicBool::new(false)).map_err(|error| error.problem)?;
        Ok(dir.join(fetch.location.file_name()))
    }

    fn unpack(&self, name: &str, contents: Vec<u8>) -> Result<PathBuf, Problem> {
        self.write(name, contents);
        self.run(&self.request(name, UnpackMode::Unpack))
    }
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn mode(path: impl AsRef<Path>) -> u32 {
    fs::metadata(path).unwrap().mode() & 0o7777
}

fn text(path: PathBuf) -> String {
    fs::read_to_string(path).unwrap()
}

/// Each entry is a type, a name, and its contents or target. Names are written unchecked.
fn tar(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for &(kind, name, rest) in entries {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(0o4755);
        header.set_mtime(1_000_000);
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        let contents = if matches!(kind, Link | Symlink) {
            header.set_link_name_literal(rest).unwrap();
            ""
        } else {
            rest
        };
        header.set_size(contents.len() as u64);
        header.set_cksum();
        builder.append(&header, contents.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn windows() -> SimpleFileOptions {
    SimpleFileOptions::default().system(zip::System::Dos)
}

fn zip(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    zip_with(SimpleFileOptions::default(), entries)
}

fn zip_with(options: SimpleFileOptions, entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for &(kind, name, rest) in entries {
        if kind == Symlink {
            writer.add_symlink(name, rest, options).unwrap();
        } else {
            writer.start_file(name, options).unwrap();
            writer.write_all(rest.as_bytes()).unwrap();
        }
    }
    writer.finish().unwrap().into_inner()
}

#[test]
fn a_file_is_copied_read_only_and_executable() {
    let site = Site::new();
    site.write("job.zip", "not unpacked");
    let mut fetch = site.request("job.zip", UnpackMode::Copy);
    let copy = site.run(&fetch).unwrap();
    assert_eq!((mode(&copy), mode(site.path("copy"))), (0o500, 0o700));
    assert_eq!(text(copy), "not unpacked");

    fetch.public = true;
    set_mode(&site.path("job.zip"), 0o644);
    assert_eq!((mode(site.run(&fetch).unwrap()), mode(site.path("copy"))), (0o555, 0o755));
}

#[test]
fn a_dir_is_copied_with_working_links() {
    let site = Site::new();
    site.write("app/lib/a", "inside");
    site.write("beside", "outside");
    symlink("lib/a", site.path("app/near")).unwrap();
    symlink("../beside", site.path("app/far")).unwrap();
    let copy = site.run(&site.request("app", UnpackMode::Unpack)).unwrap();
    fs::remove_file(site.path("app/lib/a")).unwrap();
    assert_eq!((text(copy.join("near")), text(copy.join("far"))), ("inside".into(), "outside".into()));
}

#[test]
fn a_dir_is_not_copied_into_itself() {
    let site = Site::new();
    site.write("app/cache/other", "");
    let fetch = site.request("app", UnpackMode::Copy);
    let error =
        fetch.run(&Stores::default(), &site.path("app/cache/1"), &AtomicBool::new(false)).unwrap_err();
    assert!(matches!(error.problem, Problem::ContainsDestination));
}

#[test]
fn bad_sources_are_named() {
    let site = Site::new();
    let mut fetch = site.request("absent.txt", UnpackMode::Copy);
    let error = fetch.run(&Stores::default(), &site.path("copy"), &AtomicBool::new(false)).unwrap_err();
    assert!(error.to_string().contains("absent.txt: it does not exist"), "{error}");

    fetch.location.scheme = "gopher".to_owned();
    assert!(matches!(site.run(&fetch), Err(Problem::Store(_))));

    rustix::fs::mkfifoat(rustix::fs::CWD, site.path("pipe"), rustix::fs::Mode::RWXU).unwrap();
    assert!(matches!(site.run(&site.request("pipe", UnpackMode::Copy)), Err(Problem::Special(_))));

    site.write("data", "new");
    let mut fetch = site.request("data", UnpackMode::Copy);
    fetch.modified_ms -= 5000;
    assert!(matches!(site.run(&fetch), Err(Problem::Changed { .. })));
}

#[test]
fn a_public_source_must_be_open_to_everyone() {
    let site = Site::new();
    site.write("shut/inner/data", "secret");
    symlink("shut/inner/data", site.path("shortcut")).unwrap();
    let refused_at =
        |name: &str| match site.run(&Fetch { public: true, ..site.request(name, UnpackMode::Copy) }) {
            Err(Problem::NotPublic(path)) => path,
            other => panic!("{other:?}"),
        };
    set_mode(&site.path("shut"), 0o750);
    assert!(refused_at("shut/inner/data").ends_with("shut"));
    assert!(refused_at("shortcut").ends_with("shut"));

    set_mode(&site.path("shut"), 0o755);
    set_mode(&site.path("shut/inner"), 0o755);
    set_mode(&site.path("shut/inner/data"), 0o640);
    assert!(refused_at("shut").ends_with("data"));
    assert!(refused_at("/proc/self/maps").ends_with("maps"));
}

#[test]
fn an_environment_keeps_its_links_and_times() {
    let site = Site::new();
    let entries = [
        (Directory, "./", ""),
        (Regular, "./bin/tool", "old"),
        (Regular, "./bin/tool", "new"),
        (Symlink, "bin/alias", "tool"),
        (Symlink, "bin/python", "/usr/bin/python3"),
        (Link, "bin/twin", "./bin/tool"),
    ];
    let dir = site.unpack("env.TAR.GZ", gzip(&tar(&entries))).unwrap();
    assert_eq!((text(dir.join("bin/alias")), text(dir.join("bin/twin"))), ("new".into(), "new".into()));
    assert_eq!(fs::read_link(dir.join("bin/python")).unwrap(), Path::new("/usr/bin/python3"));
    assert_eq!(mode(dir.join("bin/tool")), 0o500);
    assert_eq!(fs::metadata(dir.join("bin/tool")).unwrap().mtime(), 1_000_000);

    let dir = site.unpack("env.zip", zip(&[(Regular, "a/b", "zipped"), (Symlink, "c", "a/b")])).unwrap();
    assert_eq!(text(dir.join("c")), "zipped");
}

#[test]
fn names_from_windows_and_absolute_names_land_inside_the_dir() {
    let site = Site::new();
    let from_windows = zip_with(windows(), &[(Regular, "lib\\", ""), (Regular, "\\lib\\m.py", "module")]);
    assert_eq!(text(site.unpack("a.zip", from_windows).unwrap().join("lib/m.py")), "module");
    let from_unix = zip(&[(Regular, "a\\x2db.mount", "unit"), (Regular, "/opt/tool", "tool")]);
    let dir = site.unpack("a.zip", from_unix).unwrap();
    assert_eq!([text(dir.join("a\\x2db.mount")), text(dir.join("opt/tool"))], ["unit", "tool"]);
    let absolute =
        tar(&[(Directory, "/", ""), (Regular, "//opt/tool", "tool"), (Link, "/twin", "/opt/tool")]);
    assert_eq!(text(site.unpack("a.tar", absolute).unwrap().join("twin")), "tool");
}

#[test]
fn an_archive_writes_through_its_own_links() {
    let site = Site::new();
    let entries = [
        (Symlink, "env/lib64", "lib"),
        (Regular, "env/lib64/python/a", "a"),
        (Symlink, "env/bin/libs", "../lib64/python"),
        (Regular, "env/bin/libs/b", "b"),
    ];
    let with_more =
        [&entries[..], &[(Directory, "env/lib64/", ""), (Link, "twin", "env/lib64/python/a")]].concat();
    for (name, bytes) in [("a.zip", zip(&entries)), ("a.tar", tar(&with_more))] {
        let env = site.unpack(name, bytes).unwrap().join("env");
        assert_eq!([text(env.join("lib/python/a")), text(env.join("lib/python/b"))], ["a", "b"]);
        assert!(env.join("lib64").is_symlink());
    }
}

#[test]
fn padding_several_members_and_other_compressions_are_taken() {
    let site = Site::new();
    let entries = [(Regular, "a", "first"), (Regular, "b", "last")];
    let plain = tar(&entries);
    let bzip2 = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Bzip2);
    for (name, bytes) in [
        ("zeros.tgz", [gzip(&plain), vec![0; 10240]].concat()),
        ("signed.tgz", [gzip(&plain), b"a signature".to_vec()].concat()),
        ("members.tgz", [gzip(&plain[..700]), gzip(&plain[700..]), vec![0]].concat()),
        ("compressed.tar", gzip(&plain)),
        ("bzip2.zip", zip_with(bzip2, &entries)),
        ("zeros.zip", [zip(&entries), vec![0; 10240]].concat()),
    ] {
        let dir = site.unpack(name, bytes).unwrap_or_else(|problem| panic!("{name}: {problem}"));
        assert_eq!(text(dir.join("b")), "last", "{name}");
    }
    let sparse = tar(&[(EntryType::XHeader, "x", "22 GNU.sparse.major=1\n"), (Regular, "holes", "")]);
    assert!(matches!(site.unpack("a.tar", sparse), Err(Problem::UnsupportedArchive(_))));
}

#[test]
fn a_pattern_unpacks_part_of_a_jar_and_keeps_the_jar() {
    let site = Site::new();
    let jar = zip(&[(Regular, "lib/a.jar", "a"), (Regular, "other/lib/b", "b")]);
    site.write("job.jar", &jar);
    let pattern = UnpackMode::UnpackMatching("(?:classes/|lib/).*".to_owned());
    let dir = site.run(&site.request("job.jar", pattern)).unwrap();
    assert_eq!(text(dir.join("lib/a.jar")), "a");
    assert!(!dir.join("other").exists());
    assert_eq!(fs::read(dir.join("job.jar")).unwrap(), jar);
}

#[test]
fn an_archive_cannot_write_outside_its_dir() {
    let site = Site::new();
    site.write("victim", "intact");
    let root = site.0.path().to_str().unwrap();
    let victim = site.path("victim");
    let escapes: [&[_]; 9] = [
        &[(Regular, "../../victim", "lost")],
        &[(Regular, "/../../victim", "lost")],
        &[(Symlink, "here", "."), (Symlink, "up", "here/.."), (Regular, "up/../victim", "lost")],
        &[(Symlink, "a/b/top", "../.."), (Regular, "a/b/top/../../victim", "lost")],
        &[
            (Symlink, "in", "lib"),
            (Regular, "in/a", ""),
            (Symlink, "in", root),
            (Regular, "in/victim", "lost"),
        ],
        &[(Symlink, "out", root), (Regular, "out/victim", "lost")],
        &[(Symlink, "a/up", "../../.."), (Symlink, "a/up/victim", "lost")],
        &[(Link, "twin", "../../victim")],
        &[(Symlink, "out", root), (Link, "twin", "out/victim")],
    ];
    for (index, entries) in escapes.into_iter().enumerate() {
        assert!(matches!(site.unpack("bad.tar", tar(entries)), Err(Problem::Escapes(_))), "{entries:?}");
        if [0, 1, 2, 3, 5, 6].contains(&index) {
            assert!(matches!(site.unpack("bad.zip", zip(entries)), Err(Problem::Escapes(_))), "{entries:?}");
        }
    }
    assert!(site.unpack("bad.tar", tar(&[(Link, "twin", victim.to_str().unwrap())])).is_err());
    let from_windows = zip_with(windows(), &[(Regular, "..\\..\\victim", "lost")]);
    assert!(matches!(site.unpack("bad.zip", from_windows), Err(Problem::Escapes(_))));
    let in_a_loop = tar(&[(Symlink, "a", "b"), (Symlink, "b", "a"), (Regular, "a/file", "")]);
    assert!(matches!(site.unpack("bad.tar", in_a_loop), Err(Problem::Corrupt(_))));
    let over_a_link = [(Symlink, "name", victim.to_str().unwrap()), (Regular, "name", "replaced")];
    assert_eq!(text(site.unpack("ok.tar", tar(&over_a_link)).unwrap().join("name")), "replaced");
    assert_eq!(text(victim), "intact");
}

#[test]
fn damaged_and_oversized_archives_are_refused() {
    let site = Site::new();
    let large = "0".repeat(5 << 20);
    let large = [(Regular, "zeros", large.as_str())];
    assert!(matches!(site.unpack("a.tgz", gzip(&tar(&large))), Err(Problem::TooLarge(_))));
    assert!(matches!(site.unpack("a.zip", zip(&large)), Err(Problem::TooLarge(_))));

    let endless_name = tar(&[(EntryType::GNULongName, "name", large[0].2), (Regular, "file", "")]);
    let mut wrong_checksum = gzip(&tar(&[(Regular, "a", "b")]));
    let checksum_at = wrong_checksum.len() - 8;
    wrong_checksum[checksum_at] ^= 1;
    for (name, bytes) in [
        ("a.zip", b"plain text".to_vec()),
        ("a.tar", tar(&large)[..4096].to_vec()),
        ("a.tar", endless_name),
        ("a.tgz", wrong_checksum),
    ] {
        let result = site.unpack(name, bytes);
        assert!(matches!(result, Err(Problem::Corrupt(_))), "{name}: {result:?}");
    }
}

#[test]
fn a_cancelled_fetch_stops() {
    let site = Site::new();
    File::create(site.path("data")).unwrap();
    let error = site.request("data", UnpackMode::Copy).run(
        &Stores::default(),
        &site.path("copy"),
        &AtomicBool::new(true),
    );
    assert!(matches!(error.unwrap_err().problem, Problem::Cancelled));
}
