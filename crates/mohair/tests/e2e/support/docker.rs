//! A Docker daemon of the test's own, with no bridge and no firewall rules, and an image of BusyBox.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::{Run, Running, is_root, public_dir, skip, unconfigured, wait_for};

const DAEMON: &str = "/usr/sbin/dockerd";
/// The test image, which has no bash. Its entry point sets `MARK=/in-image`, and runs its arguments.
pub const IMAGE: &str = "rig/busybox:1";

/// A running daemon that holds [`IMAGE`]. It is stopped when dropped.
pub struct Docker {
    daemon: Option<Running>,
    dir: TempDir,
}

impl Docker {
    /// Starts a daemon, or skips the test and returns `None`.
    #[track_caller]
    pub fn start() -> Option<Self> {
        Self::start_with(false)
    }

    /// Like [`Docker::start`]. With `live_restore`, containers outlive the daemon.
    #[track_caller]
    pub fn start_with(live_restore: bool) -> Option<Self> {
        if !Path::new(DAEMON).exists() || !Path::new("/bin/busybox").exists() {
            skip("Docker tests need the packages docker.io and busybox-static");
            return None;
        }
        let mut docker = Self { daemon: None, dir: is_root("a Docker daemon").then(public_dir)? };
        // This script stands in for NVIDIA's runtime, and logs its arguments.
        docker.shell(r#"printf '#!/bin/sh\necho "$*" >>%s/nvidia.log\nexec runc "$@"\n' "$PWD" >nvidia; chmod +x nvidia"#);
        let path = docker.path().display().to_string();
        let settings = format!(
            r#"{{"deprecated-key-path": "{path}/key.json", "live-restore": {live_restore}, "runtimes": {{"nvidia": {{"path": "{path}/nvidia"}}}}}}"#
        );
        fs::write(docker.path().join("daemon.json"), settings).unwrap();
        docker.start_daemon();
        docker.shell(&format!(
            "mkdir -p image/bin; cp /bin/busybox image/bin; : >image/in-image
            for name in $(/bin/busybox --list | grep -vx busybox); do ln -s busybox image/bin/$name; done
            tar -C image -cf layer.tar .
            docker import -c 'ENTRYPOINT [\"env\", \"MARK=/in-image\"]' -c 'CMD [\"pwd\"]' -c 'ENV JAVA_HOME=/of/image' layer.tar {IMAGE}"
        ));
        Some(docker)
    }

    /// Starts the daemon's process, at first or after [`Self::stop`].
    pub fn start_daemon(&mut self) {
        let mut daemon = Command::new(DAEMON);
        for (flag, name) in
            [("config-file", "daemon.json"), ("data-root", "data"), ("exec-root", "exec"), ("pidfile", "pid")]
        {
            daemon.arg(format!("--{flag}={}/{name}", self.path().display()));
        }
        // The cgroup parent is a relative path, so that it lies beneath the test's own cgroups.
        daemon.args(["-H", &self.host(), "--cgroup-parent", self.cgroup()]);
        daemon.args(["--iptables=false", "--bridge=none", "--ip-forward=false", "--ip-masq=false"]);
        self.daemon.insert(daemon.start()).wait_for_line("API listen on");
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    pub fn host(&self) -> String {
        format!("unix://{}/socket", self.path().display())
    }

    fn cgroup(&self) -> &str {
        self.path().file_name().unwrap().to_str().unwrap()
    }

    /// Runs a script in the daemon's directory, with `docker` pointed at this daemon.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let mut shell = unconfigured("sh");
        shell.env("DOCKER_HOST", self.host()).env("DOCKER_CONFIG", self.path()).env_remove("DOCKER_CONTEXT");
        shell.args(["-ec", &format!("umask 022; {script}")]).current_dir(self.path()).finish().success()
    }

    pub fn containers(&self) -> String {
        self.shell("docker ps -aq")
    }

    pub fn wait_until_empty(&self) {
        wait_for("Docker to have no container", || self.containers().is_empty().then_some(()));
    }

    pub fn stop(&mut self) {
        self.daemon = None;
    }

    /// Starts a registry that holds only BusyBox, as `<address>/pulled`, and returns its address.
    pub fn registry(&self) -> String {
        self.shell(
            r#"mkdir -p v2/pulled/blobs v2/pulled/manifests
            sum() { echo "sha256:$(sha256sum <"$1" | cut -c-64)"; }
            blob() { cp "$1" "v2/pulled/blobs/$(sum "$1")"; printf '{"mediaType":"application/vnd.docker.%s","size":%s,"digest":"%s"}' "$2" "$(wc -c <"$1")" "$(sum "$1")"; }
            printf '{"os":"linux","config":{},"rootfs":{"type":"layers","diff_ids":["%s"]}}' "$(sum layer.tar)" >image.json
            printf '{"schemaVersion":2,"mediaType":"application/vnd.docker.distribution.manifest.v2+json","config":%s,"layers":[%s]}' \
                "$(blob image.json container.image.v1+json)" "$(blob layer.tar image.rootfs.diff.tar.gzip)" >manifest
            cp manifest v2/pulled/manifests/latest; cp manifest "v2/pulled/manifests/$(sum manifest)""#,
        );
        serve_dir(self.path().to_owned())
    }
}

impl Drop for Docker {
    fn drop(&mut self) {
        self.stop();
        // The daemon leaves these mounted, but `data` only with `live-restore`.
        let mounts = ["exec/netns/default", "data"].map(|name| self.path().join(name));
        let _ = Command::new("umount").args(mounts).output();
        for line in fs::read_to_string("/proc/self/cgroup").unwrap().lines() {
            let [_, controllers, own] = line.splitn(3, ':').collect::<Vec<_>>()[..] else { continue };
            let hierarchy =
                if controllers.is_empty() { "unified" } else { controllers.trim_start_matches("name=") };
            let _ = fs::remove_dir(format!("/sys/fs/cgroup/{hierarchy}{own}/{}", self.cgroup()));
        }
    }
}

/// Serves the files in `dir` on a loopback port for as long as the tests run, and returns its address.
pub fn serve_dir(dir: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let mut reader = BufReader::new(&stream);
            // Docker tries TLS first.
            if !reader.fill_buf().is_ok_and(|start| start.starts_with(b"GET") || start.starts_with(b"HEAD")) {
                continue;
            }
            let head: Vec<_> =
                reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
            let path = dir.join(head[0].split(' ').nth(1).unwrap().trim_start_matches('/'));
            let body = fs::read(&path).unwrap_or_default();
            let reply = format!(
                "HTTP/1.1 {}\r\nConnection: close\r\nContent-Length: {}\r\n\
                 Content-Type: application/vnd.docker.distribution.manifest.v2+json\r\n\r\n",
                if path.exists() { "200 OK" } else { "404 Not Found" },
                body.len()
            );
            let _ = stream.write_all(
                &[reply.as_bytes(), if head[0].starts_with("GET") { &body } else { &[] }].concat(),
            );
        }
    });
    address
}
