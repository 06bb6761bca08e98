//! Compiles `init/`, the first process of every Docker container, for the crate to embed.
//!
//! Cargo cannot yet depend on a binary, and this one needs link options of its own.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=init");
    let variable = |name| env::var(name).expect("Cargo sets it");
    let program = PathBuf::from(variable("OUT_DIR")).join("init");
    if !matches!(variable("CARGO_CFG_TARGET_ARCH").as_str(), "x86_64" | "aarch64") {
        // The launcher refuses Docker containers when the program is empty.
        return fs::write(program, "").expect("the output directory is writable");
    }
    let options = [
        "opt-level=s",
        "lto",
        "panic=abort",
        "strip=symbols",
        "relocation-model=static",
        "link-arg=-static",
        "link-arg=-nostdlib",
        "link-arg=-nostartfiles",
    ];
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(["init/main.rs", "--edition=2024", "--target", &variable("TARGET"), "-o"]).arg(program);
    rustc.args(options.map(|option| format!("-C{option}")));
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    assert!(rustc.status().expect("rustc runs").success(), "init/main.rs does not compile");
}
