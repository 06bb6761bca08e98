//! The sizes of nodes and containers.

use std::path::{Path, PathBuf};

use mohair_model::{MILLI, Resources};

/// The index of GPUs in a workload's sizes.
pub const GPUS: usize = 2;

/// Sizes to draw from. One that is listed twice is twice as likely.
#[derive(Clone, Debug)]
pub struct Mix {
    pub nodes: Vec<Resources>,
    pub containers: Vec<Resources>,
}

#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error("the trace is not in the repository; set MOHAIR_TRACES to the folder that holds its CSV files")]
    NoDirectory,
    #[error("cannot take sizes from {}: {problem}", path.display())]
    Unreadable { path: PathBuf, problem: String },
}

impl Mix {
    /// Nodes that are all alike, and containers from 1 GB and 1 vcore to 16 GB and 4 vcores.
    pub fn batch() -> Self {
        let size = |(gb, vcores): (i64, i64)| Resources::new(gb * 1024, vcores * MILLI);
        let containers = [(1, 1), (2, 1), (4, 1), (4, 2), (8, 4), (16, 4)].map(size).into();
        Self { nodes: vec![size((128, 64))], containers }
    }

    /// The nodes and tasks in Alibaba's 2023 trace of a GPU cluster. Hadoop has no fractions, so each size is
    /// rounded up to whole gigabytes, vcores and GPUs.
    pub fn from_trace(dir: &Path) -> Result<Self, TraceError> {
        let read = |file: &str, gpus: &str| {
            let path = dir.join(file);
            read_sizes(&path, gpus)
                .map_err(|problem| TraceError::Unreadable { path, problem: problem.to_string() })
        };
        Ok(Self {
            nodes: read("openb_node_list_gpu_node.csv", "gpu")?,
            containers: read("openb_pod_list_default.csv", "num_gpu")?,
        })
    }
}

fn read_sizes(path: &Path, gpus: &str) -> Result<Vec<Resources>, Box<dyn std::error::Error>> {
    let mut file = csv::Reader::from_path(path)?;
    let header = file.headers()?.clone();
    let mut sizes = Vec::new();
    for row in file.records() {
        let row = row?;
        let number = |name: &str| {
            let field = header.iter().zip(&row).find(|&(column, _)| column == name);
            let line = row.position().map_or(0, csv::Position::line);
            field.and_then(|(_, text)| text.parse::<u32>().ok()).ok_or(format!("line {line} has no {name}"))
        };
        let whole = |amount: u32, unit: u32| i64::from(amount.div_ceil(unit).max(1)) * i64::from(unit);
        let size = Resources::new(whole(number("memory_mib")?, 1024), whole(number("cpu_milli")?, 1000));
        sizes.push(size.with(GPUS, i64::from(number(gpus)?) * MILLI));
    }
    if sizes.is_empty() { Err("it has no rows".into()) } else { Ok(sizes) }
}
