//! The resource types of a cluster, and what a node declares of each.

use mohair_model::{MEMORY, ResourceType, ResourceTypes, Sourced, Unit, VCORES};

use crate::conf::Conf;
use crate::finding::{Finding, invalid};

const TYPES: &str = "yarn.resource-types";
pub(crate) const NODE_AMOUNT: &str = "yarn.nodemanager.resource-type.";
const TYPES_MAX: usize = 256;

/// The cluster's resource types: `memory-mb`, `vcores`, and those listed in `yarn.resource-types`.
pub fn resource_types(conf: &Conf) -> Result<ResourceTypes, Finding> {
    let names = conf.list(TYPES)?;
    if names.value.len() > TYPES_MAX {
        return Err(Finding::error(
            &names.origin,
            "lists too many types",
            format!("list at most {TYPES_MAX}"),
        ));
    }
    let mut types = ResourceTypes::default();
    for name in &names.value {
        let symbol = conf.get_or(&format!("{TYPES}.{name}.units"), String::new())?;
        let unit = Unit::parse(&symbol.value)
            .ok_or_else(|| invalid(&symbol.origin, &symbol.value, &format!("one of {}", Unit::SYMBOLS)))?;
        // Hadoop lets the two built-in types be listed, as long as their units stay.
        match types.index_of(name).filter(|_| name != "memory") {
            Some(index @ (MEMORY | VCORES)) if unit != types[index].unit() && !symbol.value.is_empty() => {
                let problem = format!("the unit of {name} cannot be changed");
                return Err(Finding::error(&symbol.origin, problem, "remove this setting"));
            }
            Some(MEMORY | VCORES) => {}
            _ => {
                let added = types.add(name, unit);
                added
                    .map_err(|error| Finding::error(&names.origin, error.to_string(), "correct the list"))?;
            }
        }
    }
    Ok(types)
}

/// The index and amount of each of `types` that has a `yarn.nodemanager.resource-type.<name>`.
pub fn declared_node_resources(
    conf: &Conf,
    types: &ResourceTypes,
) -> Result<Vec<(usize, Sourced<i64>)>, Finding> {
    let mut declared = Vec::new();
    for (index, kind) in types.iter() {
        declared.extend(
            amount(conf, &format!("{NODE_AMOUNT}{}", kind.name()), kind)?.map(|found| (index, found)),
        );
    }
    Ok(declared)
}

/// An amount of `kind` that may carry one of Hadoop's units, in which `G` is 10^9 bytes.
pub(crate) fn amount(conf: &Conf, key: &str, kind: &ResourceType) -> Result<Option<Sourced<i64>>, Finding> {
    let Some(Sourced { value: text, origin }) = conf.optional::<String>(key)? else { return Ok(None) };
    let value = parse_amount(&text, kind).ok_or_else(|| {
        invalid(&origin, &text, &format!("a whole number, alone or with one of the units {}", Unit::SYMBOLS))
    })?;
    Ok(Some(Sourced { value, origin }))
}

pub(crate) fn parse_amount(text: &str, kind: &ResourceType) -> Option<i64> {
    let (digits, symbol) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = if symbol.is_empty() { kind.unit() } else { Unit::parse(symbol.trim_start())? };
    Some(kind.amount(digits.parse().ok()?, unit))
}
