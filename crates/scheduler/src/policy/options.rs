//! Mohair's additions to Hadoop, which arrive as application tags or as a queue's defaults.

use mohair_model::{MILLI, Origin, ResourceTypes, Source, Sourced, parse_thousandths};

use super::Bounds;
use super::queue::inherit_entries;

const NODE_LIMIT: &str = "mohair.node-limit";

/// What the `mohair.` tags of an application ask for. None of it applies to the ApplicationMaster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobOptions {
    /// `mohair.node-limit.<resource>`: the most that the application holds on any one node.
    pub node_limit: Bounds,
    /// `mohair.node-limit.containers`.
    pub node_containers_max: Option<Sourced<u32>>,
    /// `mohair.vcores` or `mohair.ycus`, in thousandths: the CPU of each container, whatever it asks for.
    pub vcores_milli: Option<Sourced<i64>>,
    /// The YCUs that `vcores_milli` came from.
    pub ycus: Option<u32>,
    /// `mohair.gang`: this many containers are granted together or not at all.
    pub gang: Option<Sourced<u32>>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OptionError {
    #[error("there is no option {name:?}; the nearest is {nearest}")]
    Unknown { name: String, nearest: String },
    #[error("{value:?} is not a value for {name}: write something like {name}={example}")]
    Invalid { name: String, value: String, example: &'static str },
}

impl JobOptions {
    /// Reads the tags that start with `mohair.`, and leaves the others alone.
    pub fn from_tags(
        tags: &[String],
        types: &ResourceTypes,
        ycus_per_core: u32,
    ) -> Result<Self, OptionError> {
        let mut options = Self::default();
        for tag in tags {
            let (name, value) = tag.split_once('=').unwrap_or((tag, ""));
            let name = name.trim().to_lowercase();
            if name.starts_with("mohair.") {
                let origin = Origin { key: name.as_str().into(), source: Source::Tag };
                options.set(&name, value, origin, types, ycus_per_core)?;
            }
        }
        Ok(options)
    }

    /// Sets the option `name`, such as `mohair.gang`. `mohair.node-limit` alone takes a list:
    /// `memory-mb=26624,containers=3`.
    pub fn set(
        &mut self,
        name: &str,
        value: &str,
        origin: Origin,
        types: &ResourceTypes,
        ycus_per_core: u32,
    ) -> Result<(), OptionError> {
        let value = value.trim();
        let invalid = |example| OptionError::Invalid { name: name.into(), value: value.into(), example };
        let count = |example| value.parse::<u32>().ok().filter(|&count| count > 0).ok_or(invalid(example));
        match name {
            "mohair.gang" => self.gang = Some(Sourced { value: count("6")?, origin }),
            "mohair.vcores" => {
                let value = parse_thousandths(value).filter(|&milli| milli > 0).ok_or(invalid("0.5"))?;
                self.vcores_milli = Some(Sourced { value, origin });
                self.ycus = None;
            }
            "mohair.ycus" => {
                // The amount is rounded down, so that three thirds fit in one core.
                let ycus = count("360")?;
                let milli = i64::from(ycus) * MILLI / i64::from(ycus_per_core.max(1));
                self.vcores_milli = Some(Sourced { value: milli.max(1), origin });
                self.ycus = Some(ycus);
            }
            "mohair.node-limit.containers" => {
                self.node_containers_max = Some(Sourced { value: count("3")?, origin });
            }
            NODE_LIMIT => {
                for pair in value.split(',') {
                    let (what, amount) = pair.split_once('=').ok_or(invalid("memory-mb=26624"))?;
                    let name = format!("{NODE_LIMIT}.{}", what.trim());
                    self.set(&name, amount, origin.clone(), types, ycus_per_core)?;
                }
            }
            _ => {
                let resource = limited_resource(name, types).ok_or_else(|| unknown(name, types))?;
                let amount = types[resource].parse(value).ok().filter(|&amount| amount > 0);
                let example = if resource == mohair_model::MEMORY { "26624" } else { "2" };
                self.node_limit.insert(resource, Sourced { value: amount.ok_or(invalid(example))?, origin });
            }
        }
        Ok(())
    }

    pub(crate) fn inherit(&mut self, defaults: &Self) {
        inherit_entries(&mut self.node_limit, &defaults.node_limit);
        self.node_containers_max = self.node_containers_max.take().or(defaults.node_containers_max.clone());
        if self.vcores_milli.is_none() {
            self.vcores_milli = defaults.vcores_milli.clone();
            self.ycus = defaults.ycus;
        }
        self.gang = self.gang.take().or(defaults.gang.clone());
    }

    pub(crate) fn limits_nodes(&self) -> bool {
        !self.node_limit.is_empty() || self.node_containers_max.is_some()
    }
}

/// Clients lower-case tags, so case cannot matter in a resource's name.
fn limited_resource(option: &str, types: &ResourceTypes) -> Option<usize> {
    let name = option.strip_prefix(NODE_LIMIT)?.strip_prefix('.')?;
    let loosely = || types.iter().find(|(_, kind)| kind.name().eq_ignore_ascii_case(name));
    types.index_of(name).or_else(|| loosely().map(|(index, _)| index))
}

fn unknown(name: &str, types: &ResourceTypes) -> OptionError {
    let limits = types.iter().map(|(_, kind)| kind.name()).chain(["containers"]);
    let known = limits.map(|what| format!("{NODE_LIMIT}.{what}"));
    let known = known.chain(["mohair.vcores", "mohair.ycus", "mohair.gang"].map(String::from));
    let nearest = known.min_by_key(|known| strsim::damerau_levenshtein(name, known)).unwrap_or_default();
    OptionError::Unknown { name: name.to_owned(), nearest }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(tag: &str) -> Result<JobOptions, OptionError> {
        JobOptions::from_tags(&["team=ml".into(), tag.into()], &ResourceTypes::default(), 720)
    }

    #[test]
    fn half_a_core_has_two_spellings() {
        for tag in ["mohair.vcores=0.5", "mohair.ycus=360"] {
            assert_eq!(read(tag).unwrap().vcores_milli.unwrap().value, 500);
        }
    }

    #[test]
    fn a_misspelling_names_the_nearest_option() {
        let error = read("mohair.nodelimit.memory-mb=1").unwrap_err().to_string();
        assert!(error.ends_with("the nearest is mohair.node-limit.memory-mb"), "{error}");
    }

    #[test]
    fn values_that_could_never_run_are_refused() {
        for tag in ["mohair.gang", "mohair.gang=0", "mohair.vcores=0", "mohair.node-limit.memory-mb=-1"] {
            assert!(matches!(read(tag), Err(OptionError::Invalid { .. })), "{tag}");
        }
    }
}
