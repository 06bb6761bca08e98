//! Fair's ways to write an amount: `1024 mb, 2 vcores`, `50%`, `50% cpu, 25% memory` and
//! `memory-mb=1024, vcores=2`.

use std::collections::BTreeMap;

use mohair_model::{MEMORY, ResourceTypes, Sourced, VCORES};
use mohair_scheduler::policy::{Amount, Amounts, Bounds};

use super::element::origin;
use crate::finding::invalid;
use crate::policy::reader::PolicyReader;
use crate::xml::Element;

const FORMS: &str = "\"4096 mb, 2 vcores\", \"50%\", \"50% cpu, 25% memory\" or \"memory-mb=4096, vcores=2\"";

pub(super) fn maximum(reader: &mut PolicyReader, element: &Element) -> Option<Sourced<Amounts>> {
    let text = element.text.trim();
    let origin = origin(element);
    let parsed = if text.contains('=') {
        by_name(text, &reader.types)
    } else {
        older_form(&text.to_ascii_lowercase(), &reader.types).ok_or(FORMS.to_owned())
    };
    let value = reader.findings.keep(parsed.map_err(|wanted| invalid(&origin, text, &wanted)))?;
    Some(Sourced { value, origin })
}

/// Reads an amount that may not be a percentage. Hadoop parses a percentage here and then ignores it.
pub(super) fn absolute(reader: &mut PolicyReader, element: &Element) -> Option<Sourced<Amounts>> {
    let found = maximum(reader, element)?;
    if element.text.contains('%') {
        reader.warn(
            &found.origin,
            "a percentage is ignored here",
            "write an amount, such as \"4096 mb, 2 vcores\"",
        );
        return None;
    }
    Some(found)
}

pub(super) fn bounds(reader: &mut PolicyReader, element: &Element) -> Bounds {
    let Some(Sourced { value: Amounts::Each(amounts), origin }) = absolute(reader, element) else {
        return Bounds::new();
    };
    let bound = |(index, amount)| match amount {
        Amount::Absolute(value) => Some((index, Sourced { value, origin: origin.clone() })),
        _ => None,
    };
    amounts.into_iter().filter_map(bound).collect()
}

/// Parses `memory-mb=1024, vcores=2`. The error says what to write instead.
fn by_name(text: &str, types: &ResourceTypes) -> Result<Amounts, String> {
    let mut amounts = BTreeMap::new();
    for pair in text.trim_end_matches(',').split(',') {
        let (name, amount) =
            pair.split_once('=').map(|(name, amount)| (name.trim(), amount.trim())).ok_or(FORMS)?;
        let known = || types.iter().map(|(_, kind)| kind.name()).collect::<Vec<_>>().join(", ");
        let (index, kind) = types
            .iter()
            .find(|(_, kind)| kind.name() == name)
            .ok_or_else(|| format!("only the resources {}", known()))?;
        let amount = if text.contains('%') {
            percent(amount, "")
        } else {
            amount
                .parse()
                .ok()
                .filter(|whole| *whole >= 0)
                .map(|whole| Amount::Absolute(kind.amount(whole, kind.unit())))
        };
        amounts.insert(index, amount.ok_or("only whole numbers with no unit, or only percentages")?);
    }
    Ok(Amounts::Each(amounts))
}

/// Parses the forms without `=`. They cannot name other resources, and Hadoop gives them zero of those.
fn older_form(text: &str, types: &ResourceTypes) -> Option<Amounts> {
    let (memory, vcores, none) = if !text.contains('%') {
        // The comma is optional, so the text is cut after the first unit.
        let cut = ["mb", "vcores"].iter().filter_map(|unit| Some(text.find(unit)? + unit.len())).min()?;
        let parts = [&text[..cut], &text[cut..]].map(|part| part.trim().trim_matches(',').trim());
        let whole = |unit, index: usize| {
            let number = parts.iter().find_map(|part| number(part.strip_suffix(unit)?))?;
            Some(Amount::Absolute(types[index].amount(number as i64, types[index].unit())))
        };
        (whole("mb", MEMORY)?, whole("vcores", VCORES)?, Amount::Absolute(0))
    } else if let Some((first, second)) = text.split_once(',') {
        let share = |name| percent(first, name).or_else(|| percent(second, name));
        (share("memory")?, share("cpu")?, Amount::Percent(0.0))
    } else {
        return percent(text, "").map(Amounts::Uniform);
    };
    let mut amounts: BTreeMap<_, _> = types.iter().map(|(index, _)| (index, none)).collect();
    amounts.extend([(MEMORY, memory), (VCORES, vcores)]);
    Some(Amounts::Each(amounts))
}

/// Parses a percentage followed by `name`, as in `12.5% cpu`.
fn percent(text: &str, name: &str) -> Option<Amount> {
    let digits = text.trim().strip_suffix(name)?.trim_end().strip_suffix('%')?;
    Some(Amount::Percent(number(digits)?.min(100.0) as f32))
}

fn number(text: &str) -> Option<f64> {
    let text = text.trim();
    text.parse().ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.'))
}
