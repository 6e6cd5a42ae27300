//! Builds the shell command for a YARN launch. YARN's commands and variables are shell text with a
//! few placeholders: `<LOG_DIR>`, `<CPS>`, `<ADD_OPENS>` and `{{NAME}}`.

use std::collections::BTreeMap;

use heddle_api::{ImageReference, Invalid, Mount};

use crate::yarnfile::runtime::ImageSettings;

/// The script that replaces `<LOG_DIR>` and runs the command. The replacement is textual, even
/// inside quotes, and happens at launch because only the node knows the directory.
const LAUNCHER: &str = r#"eval "set --; ${1//<LOG_DIR>/"$LOG_DIRS"}""#;

/// Starts the best shell that an image has, in the container's folder. BusyBox's `sh` can run
/// [`LAUNCHER`] too.
const IMAGE_SHELL: &str =
    r#"cd "$HEDDLE_TASK_DIR" && exec "$(command -v bash || echo /bin/sh)" -c "$@""#;

/// What YARN's NodeManager does for every container. Frameworks point `java.io.tmpdir` at `$PWD/tmp`,
/// and start `$JAVA_HOME/bin/java`.
const CONTAINER_SET_UP: &str = r#"mkdir -p tmp 2>/dev/null
if [ -z "$JAVA_HOME" ] && heddle_java=$(command -v java); then
heddle_java=$(readlink -f "$heddle_java") && export JAVA_HOME=${heddle_java%/bin/java}
fi
"#;

/// The options that Hadoop needs from Java 17 on. The first makes Java 8 ignore the others.
const ADD_OPENS: &str = "-XX:+IgnoreUnrecognizedVMOptions --add-opens=java.base/java.lang=ALL-UNNAMED \
    --add-exports=java.base/sun.net.dns=ALL-UNNAMED --add-exports=java.base/sun.net.util=ALL-UNNAMED";

/// The property by which a component says how many shells read its command.
pub const SHELLS_PROPERTY: &str = "heddle.command-shells";

/// What a launch in YARN's terms is in Heddle's.
pub struct YarnLaunch {
    pub command: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub image: Option<ImageReference>,
    pub mounts: Vec<Mount>,
}

/// Where a command's shell comes from.
#[derive(Clone, Copy, PartialEq)]
pub enum ShellPlace {
    Node,
    /// An image may have only `sh`, and has a working directory of its own.
    Image,
}

impl YarnLaunch {
    /// Converts a launch whose `command` is YARN's list of commands, and whose `env` is YARN's.
    pub fn converted(self) -> Result<Self, Invalid> {
        let Self { command, env, image, mut mounts } = self;
        let Some(settings) = ImageSettings::read(&env, image)? else {
            let (command, env) = container_command(&command, env, ShellPlace::Node)?;
            return Ok(Self { command, env, image: None, mounts });
        };
        let (command, env) = match settings.has_no_shell {
            true => {
                let arguments = command.iter().flat_map(|it| it.split(','));
                (arguments.filter(|it| !it.is_empty()).map(String::from).collect(), env)
            }
            false => container_command(&command, env, ShellPlace::Image)?,
        };
        mounts.extend(settings.mounts);
        Ok(Self { command, env, image: Some(settings.image), mounts })
    }
}

fn container_command(
    commands: &[String],
    variables: BTreeMap<String, String>,
    place: ShellPlace,
) -> Result<(Vec<String>, BTreeMap<String, String>), Invalid> {
    let line = commands.join(" ");
    Invalid::unless(!line.trim().is_empty(), || "the container has no command".into())?;
    let (mut command, variables) =
        shell_command(&through_second_shell(&line, place), variables.into_iter(), place);
    command.last_mut().expect("the script is the last word").insert_str(0, CONTAINER_SET_UP);
    Ok((command, variables))
}

/// Wraps `line` in double quotes as YARN does, so that one shell expands it and a second runs the
/// result.
pub fn through_second_shell(line: &str, place: ShellPlace) -> String {
    let shell = if place == ShellPlace::Node { "/bin/bash" } else { r#""${BASH:-/bin/sh}""# };
    format!("exec {shell} -c \"{line}\"")
}

/// Whether `line` has escapes that look meant for the first of YARN's two shells.
pub(crate) fn has_escapes_for_two_shells(line: &str) -> bool {
    ["\\$", "\\`"].iter().any(|escape| line.contains(escape))
}

/// Returns the command that runs `line`, and the variables that need no shell expansion. The
/// command itself exports the other variables.
pub fn shell_command(
    line: &str,
    variables: impl Iterator<Item = (String, String)>,
    place: ShellPlace,
) -> (Vec<String>, BTreeMap<String, String>) {
    let (mut exports, mut plain) = (BTreeMap::new(), BTreeMap::new());
    for (name, value) in variables.map(|(name, value)| (name, expand_placeholders(&value))) {
        if is_identifier(&name) && (value.contains('$') || value.contains("<LOG_DIR>")) {
            exports.insert(name, value);
        } else {
            plain.insert(name, value);
        }
    }
    let script = exports_in_dependency_order(exports) + &expand_placeholders(line);
    let shell: &[&str] = match place {
        ShellPlace::Node => &["/bin/bash", "-c"],
        ShellPlace::Image => &["/bin/sh", "-c", IMAGE_SHELL, "sh"],
    };
    let words = shell.iter().copied().chain([LAUNCHER, "bash", &script]);
    (words.map(String::from).collect(), plain)
}

/// Returns `export` lines in which each variable follows the variables that it refers to, unless
/// the references form a cycle.
fn exports_in_dependency_order(mut variables: BTreeMap<String, String>) -> String {
    let mut script = String::new();
    // Each variable is popped twice: first to push its references, then with its value to write it.
    let mut stack = Vec::from_iter(variables.keys().map(|name| (name.clone(), None::<String>)));
    while let Some((name, value)) = stack.pop() {
        if let Some(value) = value {
            script += &format!("export {name}=\"{}\"\n", escape_quotes(&value));
        } else if let Some(value) = variables.remove(&name) {
            stack.push((name, Some(value.clone())));
            stack.extend(referenced_variables(&value).map(|name| (name.into(), None)));
        }
    }
    script
}

/// Replaces `<CPS>` with `:`, `<ADD_OPENS>` with options, and `{{NAME}}` with `${NAME}`.
fn expand_placeholders(text: &str) -> String {
    let text = text.replace("<CPS>", ":").replace("<ADD_OPENS>", ADD_OPENS);
    let mut pieces = text.split("{{");
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |done, piece| {
        match piece.split_once("}}").filter(|(name, _)| is_identifier(name)) {
            Some((name, rest)) => done + "${" + name + "}" + rest,
            None => done + "{{" + piece,
        }
    })
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit()) && name.chars().all(is_in_identifier)
}

fn is_in_identifier(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn referenced_variables(value: &str) -> impl Iterator<Item = &str> {
    let rests = value.split('$').skip(1).map(|rest| rest.trim_start_matches('{'));
    rests.filter_map(|rest| rest.split(|character| !is_in_identifier(character)).next())
}

/// Escapes the double quotes that are not yet escaped, so that they do not end the value early.
/// Clients written for YARN escape their own quotes, but other clients may not.
fn escape_quotes(value: &str) -> String {
    let (mut escaped, mut after_backslash) = (String::new(), false);
    for character in value.chars() {
        if character == '"' && !after_backslash {
            escaped.push('\\');
        }
        after_backslash = character == '\\' && !after_backslash;
        escaped.push(character);
    }
    if after_backslash {
        escaped.push('\\');
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(line: &str, variables: &[(&str, &str)]) -> String {
        let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
        let (words, plain) = shell_command(line, variables, ShellPlace::Node);
        let mut command = std::process::Command::new(&words[0]);
        command.args(&words[1..]).envs(plain).env("LOG_DIRS", "/l&s").env("HOME", "/h");
        String::from_utf8(command.output().unwrap().stdout).unwrap()
    }

    #[test]
    fn placeholders_are_replaced_even_inside_quotes() {
        assert_eq!(
            run("echo '<LOG_DIR>/a' {{HOME}}x<CPS>b '{{a b}}' $#", &[]),
            "/l&s/a /hx:b {{a b}} 0\n"
        );
    }

    #[test]
    fn a_long_chain_of_variables_is_followed_and_a_cycle_ends() {
        let chain = Vec::from_iter((0..3000).map(|n| (format!("V{n}"), format!("$V{}", n + 1))));
        let mut variables = Vec::from_iter(chain.iter().map(|(name, value)| (&**name, &**value)));
        variables.extend([("V3000", "$HOME"), ("A", "a$B"), ("B", "b$A")]);
        assert_eq!(run("echo $V0 $B", &variables), "/h ba\n");
    }

    #[test]
    fn a_variable_may_use_others_in_any_order() {
        let variables = [
            ("A", "$B<CPS>{{C}}"),
            ("B", "$HOME/b"),
            ("C", r#"say "c""#),
            ("D", r#"$A "d" \"e\" \"#),
        ];
        assert_eq!(run("printenv D", &variables), "/h/b:say \"c\" \"d\" \"e\" \\\n");
    }
}
