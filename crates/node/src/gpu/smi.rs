//! Queries the driver through `nvidia-smi -x -q`.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use std::{env, io};

use mohair_model::printable;
use roxmltree::{Document, Node, ParsingOptions};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

use super::card::{BusAddress, Card, DriverReport, HAS_BAD_MEMORY, IN_MIG_MODE, NEEDS_REBOOT, NEEDS_RESET};
use crate::clock::timeout;
use crate::process_group::ProcessGroup;

const PROGRAM: &str = "nvidia-smi";
const USUAL_DIRS: [&str; 3] = ["/usr/bin", "/bin", "/usr/local/nvidia/bin"];
/// The description of one card takes up to 70 KB.
const OUTPUT_BYTES_MAX: u64 = 16 << 20;
/// What stands in place of a reading on a card that has failed.
const SIGNS_OF_FAILURE: [&str; 4] = ["GPU is lost", "GPU requires reset", "Unknown Error", "ERR!"];

/// Each message completes a sentence that starts with the program's path.
#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("cannot be run: {0}")]
    Run(#[from] io::Error),
    #[error("gave no answer in time")]
    TimedOut,
    #[error("failed ({status}): {said}")]
    Failed { status: std::process::ExitStatus, said: String },
    #[error("printed no list of GPUs: {0}")]
    Unreadable(#[from] OutputError),
}

#[derive(Debug, thiserror::Error)]
pub(super) enum OutputError {
    #[error(transparent)]
    Xml(roxmltree::Error),
    #[error("its XML is about {root:?}")]
    WrongDocument { root: String },
}

/// Finds `nvidia-smi` at the `configured` path, which names the program or its directory, or else in `PATH`.
pub fn find_nvidia_smi(configured: Option<&Path>) -> Option<PathBuf> {
    match configured {
        Some(path) if path.is_dir() => Some(path.join(PROGRAM)).filter(|program| program.is_file()),
        Some(path) => std::path::absolute(path).ok().filter(|program| program.is_file()),
        None => {
            let path = env::var_os("PATH").unwrap_or_default();
            let dirs = env::split_paths(&path).chain(USUAL_DIRS.map(PathBuf::from));
            dirs.map(|dir| dir.join(PROGRAM)).find(|program| program.is_absolute() && program.is_file())
        }
    }
}

/// Describes every card, or `only` the one with that UUID.
pub(super) async fn query(
    program: &Path,
    only: Option<&str>,
    limit: Duration,
) -> Result<DriverReport, Error> {
    let mut command = Command::new(program);
    command.args(["-x", "-q"]).args(only.map(|uuid| format!("--id={uuid}")));
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut group = ProcessGroup(command.process_group(0).spawn()?);
    let stdout = group.0.stdout.take();
    let stderr = group.0.stderr.take();
    let finish = async {
        let (stdout, stderr) = tokio::try_join!(read_all(stdout), read_all(stderr))?;
        io::Result::Ok((stdout, stderr, group.0.wait().await?))
    };
    let (stdout, stderr, status) = timeout(limit, finish).await.map_err(|_| Error::TimedOut)??;
    // With one bad card the program fails, but may still describe the others.
    match parse(&stdout) {
        Ok(report) if status.success() || !report.cards.is_empty() => Ok(report),
        Err(error) if status.success() => Err(error),
        _ => {
            let line = stderr.lines().chain(stdout.lines()).find(|line| !line.trim().is_empty());
            Err(Error::Failed { status, said: short(line.unwrap_or("it printed nothing")) })
        }
    }
}

async fn read_all(pipe: Option<impl AsyncRead + Unpin>) -> io::Result<String> {
    let mut bytes = Vec::new();
    pipe.ok_or(io::ErrorKind::BrokenPipe)?.take(OUTPUT_BYTES_MAX).read_to_end(&mut bytes).await?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn short(text: &str) -> String {
    printable(text.trim()).chars().take(200).collect()
}

fn parse(output: &str) -> Result<DriverReport, Error> {
    const END: &str = "</nvidia_smi_log>";
    // Warnings may surround the document.
    let xml = &output[output.find("<nvidia_smi_log").unwrap_or(0)..];
    let xml = xml.find(END).map_or(xml, |at| &xml[..at + END.len()]);
    let options = ParsingOptions { nodes_limit: 1 << 20, ..ParsingOptions::default() };
    let document = Document::parse_with_options(xml, options).map_err(OutputError::Xml)?;
    let root = document.root_element();
    if !root.has_tag_name("nvidia_smi_log") {
        return Err(OutputError::WrongDocument { root: short(root.tag_name().name()) }.into());
    }
    let cards = root.children().filter(|node| node.has_tag_name("gpu")).zip(0..).map(read_card).collect();
    Ok(DriverReport { driver_version: text(root, "driver_version").map(short), cards })
}

fn read_card((gpu, index): (Node<'_, '_>, u32)) -> Card {
    let load = "utilization/gpu_util";
    let heat = "temperature/gpu_temp";
    let vital_signs = ["uuid", "minor_number", "fb_memory_usage/total", load, heat];
    let failure = vital_signs.iter().filter_map(|path| text(gpu, path)).find(|text| is_failure(text));
    let says = |path, word| text(gpu, path) == Some(word);
    let recovery = text(gpu, "gpu_recovery_action").unwrap_or_default();
    let fault = if let Some(failure) = failure {
        Some(format!("the driver says {:?}", short(failure)))
    } else if says("gpu_reset_status/reset_required", "Yes") || recovery.ends_with("Reset") {
        Some(NEEDS_RESET.to_owned())
    } else if recovery.ends_with("Reboot") {
        Some(NEEDS_REBOOT.to_owned())
    } else if says("remapped_rows/remapped_row_failure", "Yes") {
        Some(HAS_BAD_MEMORY.to_owned())
    } else {
        says("mig_mode/current_mig", "Enabled").then(|| IN_MIG_MODE.to_owned())
    };
    let is_uuid = |text: &&str| text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    Card {
        index,
        minor: number(gpu, "minor_number"),
        uuid: text(gpu, "uuid").filter(is_uuid).map(short),
        model: text(gpu, "product_name").filter(|text| !is_failure(text)).map(short),
        bus: gpu.attribute("id").and_then(BusAddress::parse),
        linked_to: Vec::new(),
        load_percent: number(gpu, load),
        memory_used_mib: number(gpu, "fb_memory_usage/used"),
        memory_free_mib: number(gpu, "fb_memory_usage/free"),
        memory_total_mib: number(gpu, "fb_memory_usage/total"),
        celsius: number(gpu, heat),
        is_persistent: text(gpu, "persistence_mode").map(|mode| mode == "Enabled"),
        fault,
    }
}

fn is_failure(reading: &str) -> bool {
    SIGNS_OF_FAILURE.iter().any(|sign| reading.contains(sign))
}

fn text<'a>(node: Node<'a, '_>, path: &str) -> Option<&'a str> {
    let leaf =
        path.split('/').try_fold(node, |node, name| node.children().find(|child| child.has_tag_name(name)));
    leaf?.text().map(str::trim).filter(|text| !matches!(*text, "" | "N/A" | "[N/A]"))
}

/// Reads the number in a text such as `81920 MiB`.
fn number<T: std::str::FromStr>(node: Node<'_, '_>, path: &str) -> Option<T> {
    text(node, path)?.split_whitespace().next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn summary(xml: &str) -> String {
        let describe = |card: &Card| {
            let state = card
                .usable_minor()
                .map_or_else(|why| why.replace(IN_MIG_MODE, "MIG"), |minor| minor.to_string());
            let model = card.model.as_deref().unwrap_or("?");
            let memory = card.memory_total_mib;
            format!("{model} {memory:?} {:?} {}", card.load_percent, state.split(';').next().unwrap())
        };
        parse(xml).unwrap().cards.iter().map(describe).collect::<Vec<_>>().join(" | ")
    }

    #[test]
    fn the_output_of_many_drivers_is_read() {
        let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/configs/nvidia-smi");
        let Ok(files) = std::fs::read_dir(dir) else {
            return io::stderr().write_all(b"skipped the nvidia-smi samples: no ../shared\n").unwrap();
        };
        let mut paths: Vec<_> = files.map(|file| file.unwrap().path()).collect();
        paths.sort();
        let found: Vec<_> =
            paths.iter().map(|path| summary(&std::fs::read_to_string(path).unwrap())).collect();
        let second = "Tesla P100-PCIE-12GB_2 Some(12290) Some(10.3) 1";
        let pair = format!("Tesla P100-PCIE-12GB Some(11567) Some(33.4) 0 | {second}");
        let expected = [
            &pair,
            &pair,
            "? None None the driver gives no minor number for it",
            &format!("Tesla P100-PCIE-12GB None None 0 | {second}"),
            "NVIDIA A100-SXM4-80GB Some(81920) None MIG",
            "NVIDIA A10G Some(23028) Some(0.0) 0",
            "Tesla T4 Some(15360) Some(0.0) 0",
            "NVIDIA GeForce RTX 3080 Some(10240) Some(65.0) 0",
            "NVIDIA RTX 4000 SFF Ada Generation Some(20475) Some(0.0) 0",
            "Quadro P2000 Some(5120) Some(0.0) 0",
            "GeForce GTX 1070 Ti Some(4096) Some(0.0) the driver gives no minor number for it",
        ];
        assert_eq!(found, expected);
    }

    #[test]
    fn warnings_and_a_lost_card_do_not_hide_the_others() {
        let output = "WARNING: infoROM is corrupted\n<?xml version=\"1.0\" ?><nvidia_smi_log>\
            <gpu><minor_number>3</minor_number></gpu>\
            <gpu><minor_number>GPU is lost</minor_number></gpu></nvidia_smi_log>\nbye";
        assert_eq!(summary(output), "? None None 3 | ? None None the driver says \"GPU is lost\"");
        for nonsense in ["", "hello", "<html/>", "<nvidia_smi_log><gpu>"] {
            assert!(matches!(parse(nonsense), Err(Error::Unreadable(_))), "{nonsense}");
        }
    }
}
