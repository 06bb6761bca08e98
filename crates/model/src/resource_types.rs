//! The resource types of a cluster, which give meaning to the indexes of [`Resources`].

use std::sync::Arc;

use crate::units::{Unit, format_memory_mb, format_thousandths, parse_memory_mb, parse_thousandths};
use crate::{MEMORY, MILLI, Resources, VCORES};

/// Hadoop's name for GPUs.
pub const GPU: &str = "yarn.io/gpu";

/// One countable resource, such as memory or GPUs, with the unit in which it is counted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResourceType {
    name: String,
    unit: Unit,
    scale: i64,
}

/// The cluster's resource types: `memory-mb`, `vcores`, and then a site's own. The list is cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResourceTypes(Arc<Vec<ResourceType>>);

/// Why a resource type cannot be declared, or an amount cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ResourceError {
    #[error(
        "{0:?} is not a valid resource name: start with a letter, and go on with letters, digits, \
         '.', '_' or '-', after an optional prefix such as yarn.io/"
    )]
    InvalidName(String),
    #[error("resource type {0} is declared twice; memory-mb and vcores always exist")]
    Duplicate(String),
    #[error("unknown resource type {name:?}: this cluster has {known}; yarn.resource-types adds more")]
    Unknown { name: String, known: String },
    #[error("{text:?} is not an amount of {name}: write something like {example}")]
    InvalidAmount { name: String, text: String, example: &'static str },
    #[error("{0:?} is not NAME=AMOUNT, as in memory-mb=3072,vcores=1")]
    InvalidPair(String),
}

impl ResourceType {
    fn new(name: &str, unit: Unit) -> Self {
        let scale = if name == "vcores" || name == GPU { MILLI } else { 1 };
        Self { name: name.to_owned(), unit, scale }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn unit(&self) -> Unit {
        self.unit
    }

    /// How much one of Hadoop's whole numbers is in [`Resources`]: 1000 for vcores and GPUs, else 1.
    pub fn scale(&self) -> i64 {
        self.scale
    }

    /// Converts one of Hadoop's whole numbers, given in `unit`, to an amount in [`Resources`]. The result saturates.
    pub fn amount(&self, whole: i64, unit: Unit) -> i64 {
        let converted = unit.convert(whole, self.unit);
        converted.unwrap_or(if whole < 0 { i64::MIN } else { i64::MAX }).saturating_mul(self.scale)
    }

    /// Converts an amount in [`Resources`] to Hadoop's whole number. A fraction rounds up, so that it is never zero.
    pub fn whole(&self, amount: i64) -> i64 {
        amount / self.scale + i64::from(amount % self.scale > 0)
    }

    /// Reads an amount as people type it: `3G` of memory, `0.5` vcores, `5Gi` of a custom type.
    pub fn parse(&self, text: &str) -> Result<i64, ResourceError> {
        let (amount, example) = if self.name == "memory-mb" {
            (parse_memory_mb(text), "512, 512M or 2G")
        } else if self.name == "vcores" {
            (parse_thousandths(text.trim()), "2 or 0.5")
        } else {
            (self.parse_with_unit(text.trim()), "2")
        };
        amount.ok_or_else(|| ResourceError::InvalidAmount {
            name: self.name.clone(),
            text: text.to_owned(),
            example,
        })
    }

    fn parse_with_unit(&self, text: &str) -> Option<i64> {
        let (number, symbol) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let unit = if symbol.is_empty() { self.unit } else { Unit::parse(symbol.trim_start())? };
        unit.convert(number.parse().ok()?, self.unit)?.checked_mul(self.scale)
    }

    /// Prints an amount with its name, for a sentence: `3 GB`, `0.5 vcores`, `2 yarn.io/gpu`.
    pub fn describe(&self, amount: i64) -> String {
        match self.name.as_str() {
            "memory-mb" => format_memory_mb(amount),
            "vcores" if amount == MILLI => "1 vcore".to_owned(),
            name if self.scale == MILLI => format!("{}{} {name}", format_thousandths(amount), self.unit),
            name => format!("{amount}{} {name}", self.unit),
        }
    }
}

impl Default for ResourceTypes {
    fn default() -> Self {
        Self(Arc::new(vec![
            ResourceType::new("memory-mb", Unit::MEBI),
            ResourceType::new("vcores", Unit::NONE),
        ]))
    }
}

impl ResourceTypes {
    /// Declares a further type and returns its index.
    pub fn add(&mut self, name: &str, unit: Unit) -> Result<usize, ResourceError> {
        if !is_valid_name(name) {
            return Err(ResourceError::InvalidName(name.to_owned()));
        }
        if self.index_of(name).is_some() {
            return Err(ResourceError::Duplicate(name.to_owned()));
        }
        Arc::make_mut(&mut self.0).push(ResourceType::new(name, unit));
        Ok(self.count() - 1)
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &ResourceType)> {
        self.0.iter().enumerate()
    }

    /// `memory` is Hadoop's older name for `memory-mb`.
    pub fn index_of(&self, name: &str) -> Option<usize> {
        if name == "memory" { Some(MEMORY) } else { self.0.iter().position(|kind| kind.name == name) }
    }

    pub fn require(&self, name: &str) -> Result<usize, ResourceError> {
        self.index_of(name).ok_or_else(|| ResourceError::Unknown {
            name: name.to_owned(),
            known: self.0.iter().map(ResourceType::name).collect::<Vec<_>>().join(", "),
        })
    }

    pub fn gpu(&self) -> Option<usize> {
        self.index_of(GPU)
    }

    /// The largest amount of every type, which stands for no limit.
    pub fn unlimited(&self) -> Resources {
        Resources::from_fn(self.count(), |_| i64::MAX)
    }

    /// Reads `memory-mb=3072,vcores=1` into `amounts`, leaving the types it does not name alone.
    pub fn parse_into(&self, text: &str, amounts: &mut Resources) -> Result<(), ResourceError> {
        for pair in text.split(',').map(str::trim).filter(|pair| !pair.is_empty()) {
            let (name, amount) =
                pair.split_once('=').ok_or_else(|| ResourceError::InvalidPair(pair.into()))?;
            let index = self.require(name.trim())?;
            amounts.set(index, self[index].parse(amount)?);
        }
        Ok(())
    }

    /// Prints amounts as `3 GB, 1 vcore, 2 yarn.io/gpu`. Custom types at zero are left out.
    pub fn describe(&self, amounts: &Resources) -> String {
        let shown = self.iter().filter(|&(index, _)| index <= VCORES || amounts.get(index) != 0);
        shown.map(|(index, kind)| kind.describe(amounts.get(index))).collect::<Vec<_>>().join(", ")
    }
}

impl std::ops::Index<usize> for ResourceTypes {
    type Output = ResourceType;

    fn index(&self, index: usize) -> &ResourceType {
        &self.0[index]
    }
}

fn is_valid_name(name: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && !label.starts_with('-')
            && !label.ends_with('-')
            && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    let local = match name.split_once('/') {
        Some((prefix, local)) if prefix.split('.').all(is_label) => local,
        _ => name,
    };
    local.starts_with(|c: char| c.is_ascii_alphabetic())
        && local.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_gpu_and_disk() -> ResourceTypes {
        let mut types = ResourceTypes::default();
        types.add(GPU, Unit::NONE).unwrap();
        types.add("disk", Unit::MEBI).unwrap();
        types
    }

    #[test]
    fn typed_amounts_read_and_print() {
        let types = with_gpu_and_disk();
        let mut amounts = Resources::ZERO;
        types.parse_into("memory-mb=3G, vcores=0.5,yarn.io/gpu=2,disk=1Gi", &mut amounts).unwrap();
        assert_eq!(amounts, Resources::new(3072, 500).with(2, 2000).with(3, 1024));
        assert_eq!(types.describe(&amounts), "3 GB, 0.5 vcores, 2 yarn.io/gpu, 1024Mi disk");
    }

    #[test]
    fn an_unknown_type_lists_the_known_ones() {
        let error = with_gpu_and_disk().parse_into("gpu=1", &mut Resources::default()).unwrap_err();
        assert!(error.to_string().contains("memory-mb, vcores, yarn.io/gpu, disk"), "{error}");
    }

    #[test]
    fn a_fraction_is_one_whole_on_the_wire() {
        let vcores = &ResourceTypes::default()[VCORES];
        assert_eq!([0, 1, 1000, 1001].map(|amount| vcores.whole(amount)), [0, 1, 1, 2]);
    }

    #[test]
    fn names_follow_hadoops_rule() {
        let mut types = ResourceTypes::default();
        for name in ["1st", "a b", "", "a/b/c", "-x.io/a", "memory", "vcores"] {
            assert!(types.add(name, Unit::NONE).is_err(), "{name}");
        }
        assert_eq!(types.add("example.com/licence_v1.2", Unit::NONE), Ok(2));
    }
}
