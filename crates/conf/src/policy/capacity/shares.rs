//! `capacity` and `maximum-capacity`, in each partition: percentages, weights and absolute amounts.

use std::collections::BTreeMap;

use mohair_model::{MEMORY, Origin, Sourced};
use mohair_scheduler::policy::{Amount, Amounts, Share};

use super::keys::{LEGACY_MODE, QueueKeys};
use crate::finding::{invalid, quoted};
use crate::policy::reader::PolicyReader;
use crate::resources::parse_amount;
use crate::value::Value;

const WEIGHT_MAX: f32 = 10_000.0;
const VECTOR: &str = "[memory=10240,vcores=12]";

pub(super) fn read(reader: &mut PolicyReader, keys: &QueueKeys) -> BTreeMap<String, Share> {
    let mut shares = BTreeMap::new();
    for label in keys.labels() {
        let scope = if label.is_empty() { String::new() } else { format!("accessible-node-labels.{label}.") };
        let key = |name| keys.key(&format!("{scope}{name}"));
        // Root has the whole of every partition, whatever percentage is written.
        let guarantee = reader
            .get::<String>(&key("capacity"))
            .filter(|text| !keys.is_root() || text.value.starts_with('['));
        let share = Share {
            guarantee: guarantee.and_then(|text| read_guarantee(reader, text)),
            maximum: reader.get(&key("maximum-capacity")).and_then(|text| read_maximum(reader, text, label)),
            master_fraction: (!label.is_empty())
                .then(|| master_fraction(reader, &key("maximum-am-resource-percent")))
                .flatten(),
        };
        shares.insert(label.to_owned(), share);
    }
    shares
}

pub(super) fn master_fraction(reader: &mut PolicyReader, key: &str) -> Option<Sourced<f32>> {
    let found = reader.get::<f32>(key)?;
    // A local cluster lifts the limit on purpose.
    if found.value > 1.0 && found.origin.source != mohair_model::Source::Default {
        let problem = "in spite of its name this is a fraction, so above 1 it limits nothing";
        reader.warn(&found.origin, problem, "write 0.5 for 50%");
    } else if found.value < 0.0 {
        let problem = "a negative fraction lets only one application run at a time";
        reader.warn(&found.origin, problem, "write 1 for no limit");
    }
    Some(found.map(|fraction| fraction.max(0.0)))
}

fn read_guarantee(
    reader: &mut PolicyReader,
    Sourced { value: text, origin }: Sourced<String>,
) -> Option<Sourced<Amounts>> {
    if text.starts_with('[') {
        return vector(reader, &text, origin);
    }
    let amount = match text.strip_suffix('w') {
        // Hadoop writes `-1w` for "no weight".
        Some("-1") => return None,
        Some(weight) => number_up_to(weight, WEIGHT_MAX).map(Amount::Weight),
        None => number_up_to(&text, 100.0).map(Amount::Percent),
    };
    if amount.is_none() {
        let wanted =
            format!("a number from 0 to 100 with no % sign, a weight up to {WEIGHT_MAX}w, or {VECTOR}");
        reader.findings.push(invalid(&origin, &text, &wanted));
        reader.unread_capacities.insert(origin.key.clone());
    }
    Some(Sourced { value: Amounts::Uniform(amount?), origin })
}

fn read_maximum(
    reader: &mut PolicyReader,
    Sourced { value: text, origin }: Sourced<String>,
    label: &str,
) -> Option<Sourced<Amounts>> {
    if text.starts_with('[') {
        let mut maximum = vector(reader, &text, origin)?;
        let Amounts::Each(amounts) = &mut maximum.value else { return None };
        // Hadoop cannot tell zero from a resource that is left out.
        amounts.retain(|_, amount| *amount != Amount::Absolute(0));
        return (!amounts.is_empty()).then_some(maximum);
    }
    // Hadoop checks the range only in a labelled partition.
    let Some(percent) = (if label.is_empty() { f32::parse(&text).ok() } else { number_up_to(&text, 100.0) })
    else {
        reader.findings.push(invalid(
            &origin,
            &text,
            &format!("a number from 0 to 100 with no % sign, or {VECTOR}"),
        ));
        return None;
    };
    if percent == -1.0 {
        return None;
    }
    let clamped = percent.clamp(0.0, 100.0);
    if clamped != percent {
        reader.warn(&origin, format!("{percent}% counts as {clamped}%"), "write a number from 0 to 100");
    }
    Some(Sourced { value: Amounts::Uniform(Amount::Percent(clamped)), origin })
}

fn number_up_to(text: &str, most: f32) -> Option<f32> {
    f32::parse(text).ok().filter(|number| (0.0..=most).contains(number))
}

/// Parses `[memory=10240,vcores=12]`, and outside legacy mode also `[memory=50%,vcores=2w]`.
fn vector(reader: &mut PolicyReader, text: &str, origin: Origin) -> Option<Sourced<Amounts>> {
    let Some(entries) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) else {
        reader.findings.push(invalid(&origin, text, &format!("both brackets, as in {VECTOR}")));
        return None;
    };
    let entries = entries.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    let mut amounts: BTreeMap<_, _> =
        entries.filter_map(|entry| vector_entry(reader, entry, &origin)).collect();
    if reader.flag(LEGACY_MODE) {
        if amounts.values().any(|amount| !matches!(amount, Amount::Absolute(_))) {
            let problem = "percentages and weights in brackets are ignored in legacy queue mode";
            reader.warn(&origin, problem, format!("set {LEGACY_MODE} to false"));
            return None;
        }
        let is_zero = |amount: &Amount| *amount == Amount::Absolute(0);
        if amounts.get(&MEMORY).is_none_or(is_zero) && !amounts.values().all(is_zero) {
            reader.warn(
                &origin,
                "an absolute amount without memory counts as nothing",
                format!("write {VECTOR}"),
            );
            amounts.clear();
        }
    }
    Some(Sourced { value: Amounts::Each(amounts), origin })
}

fn vector_entry(reader: &mut PolicyReader, entry: &str, origin: &Origin) -> Option<(usize, Amount)> {
    let (name, text) = entry.split_once('=').unwrap_or((entry, ""));
    let index = reader.types.require(name.trim()).map_err(|error| {
        reader.warn(
            origin,
            format!("{} is ignored: {error}", quoted(entry)),
            "correct the name, or declare the type",
        );
    });
    let index = index.ok()?;
    let amount = match (text.strip_suffix('%'), text.strip_suffix('w')) {
        (Some(percent), _) => number_up_to(percent, 100.0).map(Amount::Percent),
        (_, Some(weight)) => number_up_to(weight, WEIGHT_MAX).map(Amount::Weight),
        _ => parse_amount(text, &reader.types[index]).map(Amount::Absolute),
    };
    if amount.is_none() {
        let finding =
            invalid(origin, entry, "a whole number straight after the =, alone or with a unit such as Gi");
        // Hadoop skips a unit that it does not know, such as GB, and refuses any other mistake.
        if text.trim_end_matches(char::is_alphabetic).bytes().all(|byte| byte.is_ascii_digit()) {
            reader.warn(origin, format!("{} is ignored, for its unit", quoted(entry)), finding.fix);
        } else {
            reader.findings.push(finding);
        }
    }
    Some((index, amount?))
}
