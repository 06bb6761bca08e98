//! The variables that the operator gives every container, in `yarn.nodemanager.admin-env`.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use super::script::{self, Markers};
use super::spec::Variables;

/// The variables that choose a container's runtime and configure it.
const RUNTIME_PREFIX: &str = "YARN_CONTAINER_RUNTIME_";
/// How the names end of those runtime variables that are lists with commas.
const RUNTIME_LISTS: [&str; 2] = ["_MOUNTS", "_PORTS_MAPPING"];

#[derive(Debug)]
pub(super) struct AdminEnv {
    /// Each name with its value, ordered so that it comes after those that its value mentions.
    entries: Vec<(String, String)>,
    /// The daemon's values of the variables that are mentioned.
    of_daemon: Variables,
}

/// What is needed to do bash's part of the expansion, for a command that runs without a launch script.
pub(super) struct WithoutShell<'a> {
    pub markers: &'a Markers<'a>,
    /// The variables that the node sets for the container.
    pub of_node: &'a Variables,
}

impl AdminEnv {
    pub(super) fn new(entries: &[(String, String)], of_daemon: impl Fn(&str) -> Option<OsString>) -> Self {
        let values: BTreeMap<_, _> = entries.iter().cloned().collect();
        let as_for_bash =
            values.iter().map(|(name, value)| (name.clone(), value.replace("{{", "${"))).collect();
        let in_order = script::in_dependency_order(&as_for_bash).into_iter();
        let mentioned = as_for_bash.values().flat_map(|value| script::mentions(value));
        Self {
            entries: in_order.map(|name| (name.to_owned(), values[name].clone())).collect(),
            of_daemon: mentioned.filter_map(|name| Some((name.into(), of_daemon(name)?))).collect(),
        }
    }

    /// Adds the variables that concern the runtime, which is chosen before the container has directories.
    pub(super) fn add_runtime_variables(&self, own: &mut Variables) {
        if self.entries.iter().any(|(name, _)| name.starts_with(RUNTIME_PREFIX)) {
            let mut all = own.clone();
            self.add(self.entries.iter(), &mut all, None);
            own.extend(
                all.into_iter().filter(|(name, _)| name.to_string_lossy().starts_with(RUNTIME_PREFIX)),
            );
        }
    }

    /// Adds the variables that [`Self::add_runtime_variables`] leaves out.
    pub(super) fn add_other_variables(&self, own: &mut Variables, without_shell: Option<&WithoutShell>) {
        let others = self.entries.iter().filter(|(name, _)| !name.starts_with(RUNTIME_PREFIX));
        self.add(others, own, without_shell);
    }

    fn add<'a>(
        &self,
        entries: impl Iterator<Item = &'a (String, String)>,
        own: &mut Variables,
        without_shell: Option<&WithoutShell>,
    ) {
        for (name, template) in entries {
            let value = self.expand(template, own, without_shell);
            if value.is_empty() {
                continue;
            }
            let earlier =
                own.get(OsStr::new(name)).filter(|earlier| !earlier.is_empty() && **earlier != value);
            let joined = match earlier.zip(separator(name)) {
                Some((earlier, separator)) => [earlier.clone(), value].join(OsStr::new(separator)),
                None => value,
            };
            own.insert(name.into(), joined);
        }
    }

    /// As in Hadoop's `Apps`, `$NAME` is the container's value, else the daemon's, else empty.
    /// Markers and `${NAME}` are left to the launch script, if there is one.
    fn expand(&self, template: &str, own: &Variables, without_shell: Option<&WithoutShell>) -> OsString {
        let template = match without_shell {
            Some(context) => context.markers.replace(&template.replace("{{", "${").replace("}}", "}")),
            None => template.to_owned(),
        };
        let mut pieces = template.split('$');
        let mut result = OsString::from(pieces.next().unwrap_or_default());
        for piece in pieces {
            let name = script::identifier_at(piece);
            let braced = piece.strip_prefix('{').and_then(|rest| rest.split_once('}'));
            let (name, of_node, rest) = match braced.zip(without_shell) {
                Some(((name, rest), context)) if script::is_identifier(name) => {
                    (name, Some(context.of_node), rest)
                }
                _ => (name, None, &piece[name.len()..]),
            };
            let mut scopes = of_node.into_iter().chain([own, &self.of_daemon]);
            match scopes.find_map(|scope| scope.get(OsStr::new(name))) {
                Some(value) => result.push(value),
                None if name.is_empty() => result.push("$"),
                None => {}
            }
            result.push(rest);
        }
        result
    }
}

/// What goes between the application's value and the operator's. With `None`, the operator's replaces it.
fn separator(name: &str) -> Option<&'static str> {
    match name.starts_with(RUNTIME_PREFIX) {
        true => RUNTIME_LISTS.iter().any(|ending| name.ends_with(ending)).then_some(","),
        false => Some(":"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(text: &str) -> Variables {
        text.split(' ')
            .filter_map(|pair| pair.split_once('='))
            .map(|(name, value)| (name.into(), value.into()))
            .collect()
    }

    fn added(admin: &str, own: &str, without_shell: Option<&WithoutShell>) -> Variables {
        let pairs = admin.split(' ').filter_map(|pair| pair.split_once('='));
        let entries: Vec<_> = pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        let admin = AdminEnv::new(&entries, |name| ["A", "D"].contains(&name).then(|| "daemon".into()));
        let mut own = variables(own);
        admin.add_runtime_variables(&mut own);
        admin.add_other_variables(&mut own, without_shell);
        own
    }

    #[test]
    fn a_mention_is_the_containers_value_and_then_the_daemons() {
        assert_eq!(
            added("B=$A/$D/$NONE/$Z$ Z=z SAME=$SAME LIST=b", "A=a SAME=2 LIST=a", None),
            variables("A=a B=a/daemon//z$ Z=z SAME=2 LIST=a:b")
        );
    }

    #[test]
    fn markers_are_expanded_only_in_the_operators_text_and_only_without_a_shell() {
        let admin = "T={{PWD}}x<CPS><LOG_DIR>/${A}";
        let own = "A={{PWD}}";
        let markers = &Markers { log_dir: "/logs", add_opens: "" };
        let without_shell = WithoutShell { markers, of_node: &variables("PWD=/work") };
        assert_eq!(added(admin, own, Some(&without_shell)), variables("A={{PWD}} T=/workx:/logs/{{PWD}}"));
        assert_eq!(added(admin, own, None), variables(&format!("{admin} {own}")));
    }

    #[test]
    fn the_operators_runtime_settings_replace_the_applications_and_extend_its_lists() {
        let named = |text: &str| text.replace('*', RUNTIME_PREFIX);
        assert_eq!(
            added(
                &named("*TYPE=docker *DOCKER_MOUNTS=$M:/m M=/b"),
                &named("*TYPE=default *DOCKER_MOUNTS=/a:/a"),
                None
            ),
            variables(&named("*TYPE=docker *DOCKER_MOUNTS=/a:/a,/b:/m M=/b"))
        );
    }
}
