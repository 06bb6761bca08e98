//! The scenario file.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, ensure};
use mohair_model::{GPU, MEMORY, ResourceTypes, Resources, VCORES};
use serde::Deserialize;
use serde_json::{Number, Value};

const FILE_BYTES_MAX: u64 = 64 << 20;
/// Fields that describe a scenario without being part of it.
const DESCRIPTIVE_FIELDS: [&str; 5] = ["note", "source", "basis", "expect", "expect_container_size"];

/// One imagined cluster, with its settings and its applications. Each `rest` field gathers unknown fields, so
/// that they can be reported.
#[derive(Debug, Deserialize)]
pub struct Scenario {
    pub id: Option<Value>,
    pub scheduler: Option<SchedulerKind>,
    #[serde(default)]
    pub config: BTreeMap<String, Value>,
    pub nodes: Vec<NodeGroup>,
    pub apps: Vec<App>,
    #[serde(flatten)]
    rest: BTreeMap<String, Value>,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
pub enum SchedulerKind {
    Capacity,
    Fair,
}

#[derive(Debug, Deserialize)]
pub struct NodeGroup {
    #[serde(default = "one")]
    pub count: u32,
    #[serde(flatten)]
    pub size: Size,
}

#[derive(Debug, Deserialize)]
pub struct App {
    pub user: String,
    #[serde(default)]
    pub groups: Vec<String>,
    #[serde(default)]
    pub queue: String,
    pub priority: Option<i32>,
    #[serde(default)]
    pub tags: Vec<String>,
    /// The size of the master's container. Without one, the master is unmanaged.
    pub am: Option<Size>,
    #[serde(default)]
    pub asks: Vec<Ask>,
    #[serde(flatten)]
    rest: BTreeMap<String, Value>,
}

#[derive(Debug, Deserialize)]
pub struct Ask {
    #[serde(default = "one")]
    pub count: u32,
    #[serde(flatten)]
    pub size: Size,
}

/// The size and the label of a node or a container.
#[derive(Debug, Deserialize)]
pub struct Size {
    memory_mb: Number,
    vcores: Option<Number>,
    gpus: Option<Number>,
    /// Any other resource types, by name.
    #[serde(default)]
    resources: BTreeMap<String, Value>,
    pub label: Option<String>,
    #[serde(flatten)]
    rest: BTreeMap<String, Value>,
}

fn one() -> u32 {
    1
}

pub fn read(path: &Path) -> anyhow::Result<Vec<Scenario>> {
    let mut text = String::new();
    File::open(path)?.take(FILE_BYTES_MAX + 1).read_to_string(&mut text)?;
    ensure!(text.len() as u64 <= FILE_BYTES_MAX, "it is larger than {} MB", FILE_BYTES_MAX >> 20);
    let text = text.trim_start_matches('\u{feff}');
    if text.trim_start().starts_with('[') {
        return Ok(serde_json::from_str(text)?);
    }
    let scenarios: Vec<_> = serde_json::Deserializer::from_str(text).into_iter().collect::<Result<_, _>>()?;
    ensure!(!scenarios.is_empty(), "it holds no scenario");
    Ok(scenarios)
}

/// A JSON string without its quotes, and anything else as it is written.
fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

impl Scenario {
    pub fn settings(&self) -> impl Iterator<Item = (String, String)> {
        self.config.iter().map(|(key, value)| (key.clone(), text(value)))
    }

    pub fn sizes(&self) -> impl Iterator<Item = &Size> {
        let of_apps = self.apps.iter().flat_map(|app| app.asks.iter().map(|ask| &ask.size).chain(&app.am));
        self.nodes.iter().map(|nodes| &nodes.size).chain(of_apps)
    }

    pub fn unknown_fields(&self) -> impl Iterator<Item = &String> {
        let nested = self.apps.iter().map(|app| &app.rest).chain(self.sizes().map(|size| &size.rest));
        nested
            .chain([&self.rest])
            .flat_map(BTreeMap::keys)
            .filter(|field| !DESCRIPTIVE_FIELDS.contains(&field.as_str()))
    }
}

impl Size {
    pub fn amounts(&self, types: &ResourceTypes) -> anyhow::Result<Resources> {
        let vcores = self.vcores.as_ref().map_or("1".to_owned(), Number::to_string);
        let mut amounts =
            Resources::new(types[MEMORY].parse(&self.memory_mb.to_string())?, types[VCORES].parse(&vcores)?);
        let gpus =
            self.gpus.as_ref().filter(|gpus| gpus.as_f64() != Some(0.0)).map(|gpus| (GPU, gpus.to_string()));
        for (name, amount) in
            self.resources.iter().map(|(name, amount)| (name.as_str(), text(amount))).chain(gpus)
        {
            let resource =
                types.require(name).context("the scenario uses a resource that its settings lack")?;
            amounts.set(resource, types[resource].parse(&amount)?);
        }
        Ok(amounts)
    }
}
