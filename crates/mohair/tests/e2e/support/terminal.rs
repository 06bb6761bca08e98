//! A real terminal: a shell in tmux, on a server of the test's own.

use std::cell::RefCell;
use std::process::Command;

use super::{Run, Site, skip, unconfigured, wait_for};

/// A tmux window to type into and read from. It prints its last screen if the test is failing.
pub struct Terminal {
    dir: tempfile::TempDir,
    last_seen: RefCell<String>,
}

impl Terminal {
    /// Opens a shell in which `$MOHAIR` is the binary, configured for `site`, or skips the test and returns
    /// `None`.
    #[track_caller]
    pub fn open(site: &Site, columns: u16, rows: u16) -> Option<Self> {
        if Command::new("tmux").arg("-V").output().is_err() {
            skip("tmux is not installed");
            return None;
        }
        let terminal = Self { dir: tempfile::tempdir().unwrap(), last_seen: RefCell::default() };
        let mut tmux = terminal.command();
        tmux.env("MOHAIR", env!("CARGO_BIN_EXE_mohair"))
            .env("HADOOP_CONF_DIR", site.conf_dir())
            .env_remove("NO_COLOR");
        tmux.args([
            "new-session",
            "-d",
            "-x",
            &columns.to_string(),
            "-y",
            &rows.to_string(),
            "env",
            "PS1=ready$ ",
            "sh",
        ]);
        tmux.finish().success();
        terminal.wait_for("ready$");
        Some(terminal)
    }

    fn command(&self) -> Command {
        let mut tmux = unconfigured("tmux");
        tmux.env_remove("TMUX").env("LC_ALL", "C.UTF-8").args(["-u", "-f", "/dev/null", "-S"]);
        tmux.arg(self.dir.path().join("socket"));
        tmux
    }

    #[track_caller]
    pub fn tmux(&self, args: &[&str]) -> String {
        self.command().args(args).finish().success()
    }

    /// Presses keys, given by tmux's names for them and separated by spaces.
    pub fn press(&self, keys: &str) {
        self.tmux(&[&["send-keys"], &*keys.split(' ').collect::<Vec<_>>()].concat());
    }

    pub fn enter(&self, line: &str) {
        self.tmux(&["send-keys", "-l", line]);
        self.press("Enter");
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        self.tmux(&["resize-window", "-x", &columns.to_string(), "-y", &rows.to_string()]);
    }

    /// Waits for a screen of which `holds` is true, and returns it.
    #[track_caller]
    pub fn wait_until(&self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        wait_for(what, || {
            let screen = self.tmux(&["capture-pane", "-p"]);
            self.last_seen.replace(screen.clone());
            holds(&screen).then_some(screen)
        })
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        self.wait_until(&format!("{text:?} on the screen"), |screen| screen.contains(text))
    }

    /// Whether any text on the screen has a colour.
    pub fn has_colour(&self) -> bool {
        let screen = self.tmux(&["capture-pane", "-p", "-e"]);
        let codes = screen.split("\x1b[").skip(1).flat_map(|rest| rest.split('m').next().unwrap().split(';'));
        codes
            .filter_map(|code| code.parse().ok())
            .any(|code: u8| matches!(code, 30..=38 | 40..=48 | 90..=107))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- the screen\n{}", self.last_seen.borrow());
        }
        let _ = self.command().arg("kill-server").output();
    }
}
