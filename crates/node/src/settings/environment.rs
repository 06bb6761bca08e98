//! The variables that the operator gives every container.

use mohair_conf::{Conf, Finding};
use mohair_model::Sourced;

use super::values::text;

const ADMIN_ENV: &str = "yarn.nodemanager.admin-env";

#[derive(Clone, Debug)]
pub(crate) struct EnvironmentSettings {
    /// The names of the daemon's variables that containers inherit.
    pub inherited: Vec<String>,
    /// The operator's variables. Their values may mention the container's variables and the daemon's.
    pub admin: Vec<(String, String)>,
    pub home: Option<String>,
}

impl EnvironmentSettings {
    pub(super) fn from_conf(conf: &Conf) -> Result<Self, Finding> {
        let Sourced { value: pairs, origin } = conf.list(ADMIN_ENV)?;
        let mut admin: Vec<(String, String)> = Vec::new();
        for pair in &pairs {
            match (pair.split_once('='), admin.last_mut()) {
                (Some((name, value)), _) => admin.push((name.trim().to_owned(), value.to_owned())),
                // The comma was part of a value.
                (None, Some((_, value))) => *value = format!("{value},{pair}"),
                (None, None) => {
                    return Err(Finding::error(
                        &origin,
                        format!("{pair:?} has no value"),
                        "write NAME=VALUE",
                    ));
                }
            }
        }
        let prefix = format!("{ADMIN_ENV}.");
        for key in conf.keys_under(&prefix) {
            let name = &key[prefix.len()..];
            admin.retain(|(earlier, _)| earlier != name);
            admin.push((name.to_owned(), conf.get_or(key, String::new())?.value));
        }
        Ok(Self {
            inherited: conf.list("yarn.nodemanager.env-whitelist")?.value,
            admin,
            home: text(conf, "yarn.nodemanager.user-home-dir")?.map(|home| home.value),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn admin_variables_come_from_the_list_and_from_keys_of_their_own() {
        let own_key = format!("{ADMIN_ENV}.B");
        let conf = Conf::from_pairs([(ADMIN_ENV, "A=1,2,B=old"), (&own_key, "x=y,z")]);
        let settings = EnvironmentSettings::from_conf(&conf).unwrap();
        assert_eq!(settings.admin, [("A".into(), "1,2".into()), ("B".into(), "x=y,z".into())]);
    }
}
