//! Exports the queues' settings as capacity scheduler properties, where YARN has an equivalent.

use std::collections::BTreeMap;

use heddle_statemachine::{Acl, OrderingPolicy, PARTITIONS_PREFIX, QueueTree};

use super::keys::{LABEL_PREFIX, UNCONVERTED_PROPERTIES};
use super::{PREFIX, yarn_queue_path};

pub fn export(tree: &QueueTree) -> BTreeMap<String, String> {
    let mut properties = BTreeMap::new();
    for (_, queue) in tree.depth_first() {
        let (name, settings) = (queue.name.as_str(), &queue.settings);
        let own = |key: &str| tree.config.queues.get(name)?.get(key);
        let share = |text: &String| match text.contains('=') {
            true => format!("[{}]", text.replace("memory_mb", "memory")),
            false => text.trim_end_matches('%').to_owned(),
        };
        let children: Vec<_> =
            queue.children.iter().map(|&child| tree[child].name.last_segment()).collect();
        let capacity = own("guarantee").map_or_else(|| format!("{}w", settings.weight), share);
        // YARN takes whole seconds. Round up, since a lifetime of zero means no limit.
        let seconds = |ms: Option<u64>| ms.map(|ms| ms.div_ceil(1000).to_string());
        let in_leaf = |value: String| queue.is_leaf().then_some(value);
        let values = [
            ("queues", Some(children.join(",")).filter(|it| !it.is_empty())),
            ("capacity", Some(if queue.parent.is_none() { "100".into() } else { capacity })),
            ("maximum-capacity", own("maximum").map(share)),
            ("state", Some(if settings.stopped { "STOPPED" } else { "RUNNING" }.into())),
            ("user-limit-factor", in_leaf(settings.user_limit_factor.unwrap_or(-1.0).to_string())),
            (
                "ordering-policy",
                in_leaf(
                    if settings.order == OrderingPolicy::Fifo { "fifo" } else { "fair" }.into(),
                ),
            ),
            (
                "disable_preemption",
                (!settings.preemptable || own("preemptable").is_some())
                    .then(|| (!settings.preemptable).to_string()),
            ),
            ("maximum-application-lifetime", seconds(settings.max_lifetime_ms)),
            ("default-application-lifetime", seconds(settings.default_lifetime_ms)),
            ("acl_submit_applications", settings.submit.as_ref().map(format_acl)),
            ("acl_administer_queue", settings.administer.as_ref().map(format_acl)),
            ("accessible-node-labels", own("labels").cloned()),
        ];
        for (key, value) in values
            .into_iter()
            .chain(UNCONVERTED_PROPERTIES.map(|(theirs, ours)| (theirs, own(ours).cloned())))
        {
            properties.extend(
                value.map(|value| (format!("{PREFIX}{}.{key}", yarn_queue_path(name)), value)),
            );
        }
        for label in settings.partitions.keys() {
            let for_label = |key: &str| own(&format!("{PARTITIONS_PREFIX}{label}.{key}"));
            let weight = || for_label("weight").map(|weight| format!("{weight}w"));
            let values = [
                ("capacity", for_label("guarantee").map(share).or_else(weight)),
                ("maximum-capacity", for_label("maximum").or(own("maximum")).map(share)),
            ];
            for (key, value) in values {
                let key = format!("{PREFIX}{}.{LABEL_PREFIX}{label}.{key}", yarn_queue_path(name));
                properties.extend(value.map(|value| (key, value)));
            }
        }
    }
    properties
}

fn format_acl(Acl { everyone, users, groups }: &Acl) -> String {
    let users: Vec<_> = users.iter().map(ToString::to_string).collect();
    if *everyone {
        "*".into()
    } else {
        format!("{} {}", users.join(","), Vec::from_iter(groups.clone()).join(","))
    }
}
