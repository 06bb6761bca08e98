//! Hadoop's launch script, whose quirks are what applications write their commands for.
//!
//! Values and the command go between double quotes unescaped, so bash expands them; and the command is
//! then read by a second bash. The behaviour is that of `ContainerLaunch.UnixShellScriptBuilder`.

use std::collections::BTreeMap;

/// The values of the markers, such as `<LOG_DIR>`, that stand in a command for things only the node knows.
pub(super) struct Markers<'a> {
    pub log_dir: &'a str,
    pub add_opens: &'a str,
}

impl Markers<'_> {
    pub(super) fn replace(&self, text: &str) -> String {
        text.replace("<LOG_DIR>", self.log_dir)
            .replace("<CPS>", ":")
            .replace("<ADD_OPENS>", self.add_opens)
            .replace("{{", "$")
            .replace("}}", "")
    }
}

/// Whether bash can export a variable of this name.
pub(super) fn is_identifier(name: &str) -> bool {
    !name.is_empty() && identifier_at(name) == name
}

/// Returns the launch script. Every name in `variables` must be an identifier.
pub(super) fn write(variables: &BTreeMap<String, String>, command: &str, shell: &str) -> String {
    let exports = in_dependency_order(variables).into_iter();
    let exports: String = exports.map(|name| format!("export {name}=\"{}\"\n", variables[name])).collect();
    format!(
        "#!/bin/bash\nset -o pipefail -e\nexport JVM_PID=\"$$\"\n{exports}exec {shell} -c \"{command}\"\n"
    )
}

/// Orders the variables so that each comes after those it mentions. A cycle is broken where it is entered.
pub(super) fn in_dependency_order(variables: &BTreeMap<String, String>) -> Vec<&str> {
    let mut unvisited: BTreeMap<&str, &str> =
        variables.iter().map(|(name, value)| (&**name, &**value)).collect();
    let mut order = Vec::with_capacity(variables.len());
    // Recursion could overflow the stack, because a chain of variables can be as long as a request.
    while let Some((name, value)) = unvisited.pop_first() {
        let mut stack = vec![(name, mentions(value))];
        while let Some((name, mentioned)) = stack.last_mut() {
            match mentioned.find_map(|other| unvisited.remove_entry(other)) {
                Some((other, value)) => stack.push((other, mentions(value))),
                None => {
                    order.push(*name);
                    stack.pop();
                }
            }
        }
    }
    order
}

/// The names in `$NAME`, `${NAME...}` and `${#NAME}`.
pub(super) fn mentions(value: &str) -> impl Iterator<Item = &str> {
    value.split('$').skip(1).map(|rest| identifier_at(rest.trim_start_matches(['{', '#', '!'])))
}

/// The identifier with which `text` begins, which may be empty.
pub(super) fn identifier_at(text: &str) -> &str {
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        return "";
    }
    &text[..text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(text.len())]
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn run(variables: &[(&str, &str)], command: &str) -> String {
        let markers = Markers { log_dir: "/logs", add_opens: "" };
        let variables = variables.iter().map(|(name, value)| (name.to_string(), markers.replace(value)));
        let script = write(&variables.collect(), &markers.replace(command), "/bin/bash");
        let output = Command::new("bash").env("OLD", "old").args(["-c", &script]).output().unwrap();
        String::from_utf8(output.stdout).unwrap()
    }

    #[test]
    fn variables_see_those_they_mention_in_any_order() {
        let variables =
            [("A", "{{B}}<CPS>${C:-none}"), ("B", "$C/b"), ("C", "<LOG_DIR>"), ("OLD", "$OLD:$UNSET")];
        assert_eq!(run(&variables, "echo $A $OLD"), "/logs/b:/logs old:\n");
    }

    #[test]
    fn the_command_is_read_twice() {
        assert_eq!(
            run(&[("TWO", "a   b")], r#"printf '[%s]' $TWO '$TWO' '\$TWO' '\"' "#),
            r#"[a][b][a   b][$TWO]["]"#
        );
    }

    #[test]
    fn cycles_and_long_chains_are_ordered_too() {
        let count = 50_000;
        let chain =
            (0..count).map(|index| (format!("V{index}"), format!("$V{}", (index + 1) % count))).collect();
        let order = in_dependency_order(&chain);
        assert_eq!((order.len(), order[0], order[count - 1]), (count, "V49999", "V0"));
    }
}
