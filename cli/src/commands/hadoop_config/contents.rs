//! Merges Heddle's settings into the user's own files.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use heddle_api::ConfigFormat;
use heddle_host::text::decode_lossy;
use heddle_nodeagent::machine::render_config_file;
use heddle_specs::queue_file::read_properties;

use super::folder::File;
use super::settings::{DAEMON_PREFIXES, MAPREDUCE, Precedence, SPARK, Setting, YARN};
use super::variables;

const NOTICE: &str = "Written by `heddle hadoop-config`.";

/// The scripts that `hadoop`, `yarn`, `mapred` and `spark-submit` read as they start.
const SCRIPTS: [&str; 4] = ["hadoop-env.sh", "yarn-env.sh", "mapred-env.sh", "spark-env.sh"];

pub fn add_settings(files: &mut BTreeMap<String, File>, table: &[Setting]) -> Result<()> {
    for name in [YARN, MAPREDUCE, SPARK] {
        let settings = Vec::from_iter(table.iter().filter(|setting| setting.file == name));
        let file = files.entry(name.into()).or_default();
        file.bytes = match name {
            SPARK => [spark_defaults(&settings).as_bytes(), &file.bytes].concat(),
            _ => {
                site_file(&settings, &file.bytes).with_context(|| format!("in your {name}"))?.into()
            }
        };
    }
    Ok(())
}

fn site_file(settings: &[&Setting], own: &[u8]) -> Result<String> {
    let mut properties =
        if own.is_empty() { BTreeMap::new() } else { read_properties(&decode_lossy(own))? };
    properties.retain(|name, _| !DAEMON_PREFIXES.iter().any(|prefix| name.starts_with(prefix)));
    let mut reasons = String::new();
    for &Setting { precedence, name, value, reason, .. } in settings {
        if *precedence == Precedence::Always {
            properties.remove(*name);
        }
        if !value.is_empty() && !properties.contains_key(*name) {
            properties.insert(name.to_string(), value.clone());
            reasons += &format!("\n{name}\n    {reason}\n");
        }
    }
    let xml = render_config_file(ConfigFormat::Xml, properties);
    Ok(format!("{xml}<!--\n{NOTICE} It has set these:\n{reasons}-->\n"))
}

/// The user's own lines follow this text, and so win: Spark takes the last value of a name.
fn spark_defaults(settings: &[&Setting]) -> String {
    let entry = |Setting { name, value, reason, .. }: &&Setting| {
        let property = BTreeMap::from([(name.to_string(), value.clone())]);
        format!("# {reason}\n{}", render_config_file(ConfigFormat::Properties, property))
    };
    let entries = settings.iter().filter(|setting| !setting.value.is_empty()).map(entry);
    format!("# {NOTICE} Later lines win.\n\n{}\n", String::from_iter(entries))
}

/// A user's script often sets `HADOOP_CONF_DIR` or a class path outright, which would send jobs to
/// the old cluster. So each script that there is ends by setting the variables again.
pub fn pin_variables_in_scripts(files: &mut BTreeMap<String, File>, folder: &str) {
    let ending = format!("\n\n# {NOTICE}\n{}", variables::as_script_ending(folder));
    for (_, script) in files.iter_mut().filter(|(name, _)| SCRIPTS.contains(&name.as_str())) {
        script.bytes.extend(ending.as_bytes());
    }
}
