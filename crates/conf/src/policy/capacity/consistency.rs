//! Checks that the shares of a queue and its children agree, by the rules of Hadoop's `AbstractParentQueue`.

use mohair_model::{Origin, Resources, Sourced};
use mohair_scheduler::policy::{Amount, Amounts, QueuePolicy};

use super::keys::{CALCULATOR, DOMINANT, LEGACY_MODE, QueueKeys};
use crate::finding::{Finding, Severity};
use crate::policy::reader::PolicyReader;

/// Hadoop's tolerance, in percent.
const SUM_TOLERANCE: f32 = 0.05;

/// How a capacity is written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    Percent,
    Weight,
    Absolute,
}

pub(super) fn check(reader: &mut PolicyReader, keys: &QueueKeys, queue: &QueuePolicy, is_managed: bool) {
    check_maxima(reader, queue);
    let own_form = forms(queue, queue).last().map_or(Form::Percent, |(form, _)| form);
    if let Some(on_demand) = queue.on_demand.as_ref().filter(|_| is_managed && own_form != Form::Absolute)
        && let Some((Form::Absolute, origin)) = forms(&on_demand.leaf, queue).last()
    {
        let problem = format!("the template's capacity is absolute, and that of {} is not", keys.path);
        reader.error(origin, problem, "use one form for both");
    }
    if !reader.flag(LEGACY_MODE) {
        return;
    }
    let Some(form) = children_form(reader, keys, queue) else { return };
    if (form == Form::Absolute) != (own_form == Form::Absolute) && !keys.is_root() {
        let problem =
            format!("either {} and its children all have absolute capacities, or none has", keys.path);
        reader.error(
            &queue.children[0].origin,
            problem,
            format!("use one form, or set {LEGACY_MODE} to false"),
        );
        return;
    }
    for label in queue.shares.keys() {
        match form {
            Form::Percent => check_percent_sum(reader, keys, queue, label, own_form),
            Form::Absolute => check_absolute_sum(reader, keys, queue, label),
            Form::Weight => {}
        }
    }
}

fn guarantee<'a>(queue: &'a QueuePolicy, label: &str) -> Option<&'a Sourced<Amounts>> {
    queue.shares.get(label)?.guarantee.as_ref()
}

fn maximum<'a>(queue: &'a QueuePolicy, label: &str) -> Option<&'a Sourced<Amounts>> {
    queue.shares.get(label)?.maximum.as_ref()
}

fn percent(amounts: Option<&Sourced<Amounts>>) -> Option<f32> {
    if let Amounts::Uniform(Amount::Percent(percent)) = amounts?.value { Some(percent) } else { None }
}

/// The absolute amounts, or `None` unless memory is one. A resource in another form counts as zero.
fn absolute(amounts: Option<&Sourced<Amounts>>) -> Option<Resources> {
    let Amounts::Each(amounts) = &amounts?.value else { return None };
    let mut resources = Resources::ZERO;
    for (&index, amount) in amounts {
        if let Amount::Absolute(amount) = amount {
            resources.set(index, *amount);
        }
    }
    (resources.memory_mb() > 0).then_some(resources)
}

/// The form of each of `queue`'s guarantees, in the partitions of `parent`. Zero percent has no form.
fn forms<'a>(queue: &'a QueuePolicy, parent: &'a QueuePolicy) -> impl Iterator<Item = (Form, &'a Origin)> {
    parent.shares.keys().filter_map(|label| guarantee(queue, label)).filter_map(|found| match found.value {
        Amounts::Uniform(Amount::Percent(0.0)) => None,
        Amounts::Uniform(Amount::Percent(_)) => Some((Form::Percent, &found.origin)),
        Amounts::Uniform(Amount::Weight(_)) => Some((Form::Weight, &found.origin)),
        _ => Some((Form::Absolute, &found.origin)),
    })
}

/// The form that all the children use, or `None` if there are no children or they mix forms.
fn children_form(reader: &mut PolicyReader, keys: &QueueKeys, queue: &QueuePolicy) -> Option<Form> {
    queue.children.first()?;
    let all: Vec<_> = queue.children.iter().flat_map(|child| forms(child, queue)).collect();
    let Some(&(last, last_origin)) = all.last() else { return Some(Form::Percent) };
    let Some((_, other)) = all.iter().find(|(form, _)| *form != last) else { return Some(last) };
    let problem =
        format!("the children of {} mix percentages, weights or absolute amounts: see {other}", keys.path);
    let fix = format!("use one form for all of them, or set {LEGACY_MODE} to false");
    // Hadoop overlooks percentages that are listed before an absolute amount.
    if last == Form::Absolute && all.iter().all(|(form, _)| *form != Form::Weight) {
        reader.warn(last_origin, problem, fix);
    } else {
        reader.error(last_origin, problem, fix);
    }
    None
}

fn check_percent_sum(
    reader: &mut PolicyReader,
    keys: &QueueKeys,
    queue: &QueuePolicy,
    label: &str,
    own_form: Form,
) {
    let parts =
        queue.children.iter().map(|child| (&child.name, percent(guarantee(child, label)).unwrap_or(0.0)));
    let sum: f32 = parts.clone().map(|(_, percent)| percent).sum();
    let own = if keys.is_root() { 100.0 } else { percent(guarantee(queue, label)).unwrap_or(0.0) };
    let is_strict = own_form == Form::Percent && keys.flag("allow-zero-capacity-sum") != Some(true);
    let partition = if label.is_empty() { String::new() } else { format!(" in partition {label}") };
    let first_set = queue.children.iter().find_map(|child| guarantee(child, label));
    let origin = first_set.map_or(&queue.children[0].origin, |found| &found.origin);
    // A capacity that could not be read has its own error, and a wrong sum would only repeat it.
    let is_unread =
        |child: &QueuePolicy| reader.unread_capacities.contains(&*keys.child(&child.name).key("capacity"));
    if (sum - 100.0).abs() <= SUM_TOLERANCE {
        if is_strict && own == 0.0 && !reader.unread_capacities.contains(&*keys.key("capacity")) {
            let problem = format!("{} has no capacity{partition} for its children to share", keys.path);
            reader.error(origin, problem, "give it some, or set its children's to 0");
        }
    } else if (sum > SUM_TOLERANCE || is_strict && own > SUM_TOLERANCE)
        && !queue.children.iter().any(is_unread)
    {
        let mut listed: Vec<_> = parts.take(21).map(|(name, percent)| format!("{name} {percent}%")).collect();
        listed.iter_mut().skip(20).for_each(|part| *part = "...".into());
        let rounded = |percent: f32| (percent * 1000.0).round() / 1000.0;
        let problem = format!(
            "the capacities of the children of {}{partition} add up to {}%, not 100% ({})",
            keys.path,
            rounded(sum),
            listed.join(", ")
        );
        let change = if sum > 100.0 { "take away" } else { "add" };
        reader.error(origin, problem, format!("{change} {}% among them", rounded((sum - 100.0).abs())));
    }
}

fn check_absolute_sum(reader: &mut PolicyReader, keys: &QueueKeys, queue: &QueuePolicy, label: &str) {
    let Some(own) = guarantee(queue, label) else { return };
    let Some(limit) = absolute(Some(own)) else { return };
    let amounts = queue.children.iter().filter_map(|child| absolute(guarantee(child, label)));
    let sum = amounts.fold(Resources::ZERO, |sum, amount| sum.zip(&amount, i64::saturating_add));
    let total = reader.types.describe(&sum);
    let problem = format!("the children of {} are guaranteed {total}, which is more than it has", keys.path);
    report_excess(
        reader,
        &sum,
        &limit,
        Finding::error(&own.origin, problem, "raise this capacity, or lower theirs"),
    );
}

fn check_maxima(reader: &mut PolicyReader, queue: &QueuePolicy) {
    for label in queue.shares.keys() {
        let Some(most) = maximum(queue, label) else { continue };
        let least = guarantee(queue, label);
        if let Some(least) = percent(least)
            && let Some(percent_max) = percent(Some(most))
            && percent_max < least
        {
            let problem = format!("the maximum of {percent_max}% is below the capacity of {least}%");
            reader.warn(&most.origin, problem, "raise the maximum, or lower the capacity");
        }
        let Some(limit) = absolute(Some(most)) else { continue };
        for bound in queue.children.iter().map(|child| maximum(child, label)).chain([least]).flatten() {
            let Some(amount) = absolute(Some(bound)) else { continue };
            let problem = format!("this is above the maximum of {}", reader.types.describe(&limit));
            let fix = format!("lower it, or raise {}", most.origin);
            report_excess(reader, &amount, &limit, Finding::error(&bound.origin, problem, fix));
        }
    }
}

/// Reports `finding` if `amount` exceeds `limit`. Hadoop compares them before any node has joined, when its
/// dominant calculator calls them equal if each has more of something. That case is therefore only a warning.
fn report_excess(reader: &mut PolicyReader, amount: &Resources, limit: &Resources, finding: Finding) {
    let is_dominant = reader.get::<String>(CALCULATOR).is_some_and(|class| class.value == DOMINANT);
    let is_refused = match is_dominant {
        true => limit.fits_in(amount) && !amount.fits_in(limit),
        false => amount.memory_mb() > limit.memory_mb(),
    };
    if is_refused {
        reader.findings.push(finding);
    } else if is_dominant
        && (0..limit.width()).any(|index| (1..amount.get(index)).contains(&limit.get(index)))
    {
        reader.findings.push(finding.with_severity(Severity::Warning));
    }
}
