//! Values, spelled as Hadoop's Java spells them.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use mohair_client::proto::Resource;
use mohair_model::{MEMORY, ResourceTypes, VCORES, format_hadoop_time};
use mohair_wire::convert::WireId;
use serde_json::{Value, json};

pub const ABSENT: &str = "N/A";

pub fn or_null(text: &Option<String>) -> &str {
    text.as_deref().unwrap_or("null")
}

pub fn id_text<W: WireId<Id: ToString>>(id: &Option<W>) -> Option<String> {
    Some(id.as_ref()?.read()?.to_string())
}

pub fn id_or_absent<W: WireId<Id: ToString>>(id: &Option<W>) -> String {
    id_text(id).unwrap_or_else(|| ABSENT.to_owned())
}

/// The name of an enum's value without the prefix that it has on the wire, as in `NS_RUNNING`.
pub fn unprefixed(name: &'static str) -> &'static str {
    name.split_once('_').map_or(name, |(_, rest)| rest)
}

/// Prints a number as Java's `Float.toString` does.
pub fn float(value: f32) -> String {
    if value == 0.0 || (1e-3..1e7).contains(&value.abs()) {
        return format!("{value:?}");
    }
    let text = format!("{value:E}");
    if text.contains('.') { text } else { text.replace('E', ".0E") }
}

/// Prints a fraction by Java's pattern `###.##%`.
pub fn progress(fraction: f32) -> String {
    let digits = format!("{:.2}", f64::from(fraction) * 100.0);
    format!("{}%", digits.trim_end_matches('0').trim_end_matches('.'))
}

/// Prints a number by Java's pattern `#.00`, which writes no zero before the point.
pub fn hundredths(value: f32) -> String {
    format!("{value:.2}").trim_start_matches('0').to_owned()
}

/// Prints `time_ms` in this machine's time zone, by a `strftime` pattern.
pub fn local_time(time_ms: i64, pattern: &str) -> String {
    match Timestamp::from_millisecond(time_ms) {
        Ok(time) => time.to_zoned(TimeZone::system()).strftime(pattern).to_string(),
        Err(_) => ABSENT.to_owned(),
    }
}

/// Prints `time_ms` as Hadoop's `Times.format` does, in this machine's time zone.
pub fn date(time_ms: i64) -> String {
    match Timestamp::from_millisecond(time_ms) {
        Ok(time) => format_hadoop_time(time, TimeZone::system()),
        Err(_) => ABSENT.to_owned(),
    }
}

/// The distinct `items`, in the order that a `HashSet` yields them.
pub fn hash_order(items: impl IntoIterator<Item = impl Into<String>>) -> Vec<String> {
    let mut distinct = Vec::new();
    for item in items.into_iter().map(Into::into) {
        if !distinct.contains(&item) {
            distinct.push(item);
        }
    }
    let buckets = (distinct.len() * 4).div_ceil(3).next_power_of_two().max(16);
    distinct.sort_by_key(|item: &String| {
        let hash =
            item.encode_utf16().fold(0u32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
        (hash ^ (hash >> 16)) as usize % buckets
    });
    distinct
}

/// Prints a size as Hadoop's `Resource.toString` does.
pub fn resource(resource: &Resource) -> String {
    let custom: String =
        custom_amounts(resource).map(|(name, value, unit)| format!(", {name}: {value}{unit}")).collect();
    format!("<memory:{}, vCores:{}{custom}>", resource.memory(), resource.virtual_cores())
}

/// Returns the amounts by the name of their type. Unlike [`resource`], it keeps a fraction of a core.
pub fn resource_json(resource: &Option<Resource>) -> Value {
    let Some(resource) = resource else { return Value::Null };
    let milli = resource.known_amounts(&ResourceTypes::default()).vcores_milli();
    let vcores = if milli % 1000 == 0 { json!(milli / 1000) } else { json!(milli as f64 / 1000.0) };
    let mut amounts = json!({ "memory-mb": resource.memory(), "vcores": vcores });
    for (name, value, _) in custom_amounts(resource) {
        amounts[name] = value.into();
    }
    amounts
}

pub fn is_custom(name: &str) -> bool {
    !matches!(ResourceTypes::default().index_of(name), Some(MEMORY | VCORES))
}

fn custom_amounts(resource: &Resource) -> impl Iterator<Item = (&str, i64, &str)> {
    let entries =
        resource.resource_value_map.iter().filter(|entry| entry.value() != 0 && is_custom(&entry.key));
    entries.map(|entry| (&*entry.key, entry.value(), entry.units()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_as_in_java() {
        assert_eq!(
            [8.0, 1.7994002, 0.0, 1e-4, 2.5e-4].map(float),
            ["8.0", "1.7994002", "0.0", "1.0E-4", "2.5E-4"]
        );
        assert_eq!([0.0, 0.1, 0.53789, 1.0].map(progress), ["0%", "10%", "53.79%", "100%"]);
        assert_eq!([0.0, 0.125, 100.0, -1.0].map(hundredths), [".00", ".12", "100.00", "-1.00"]);
    }
}
