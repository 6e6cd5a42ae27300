//! The arguments of a command in a transcript.

use std::error::Error;
use std::str::FromStr;

use goldenscript::ArgumentConsumer;
use heddle_api::{Resources, parse_duration};
use heddle_statemachine::{Affinity, AffinityTarget, AskSpec, Caller, Settings};

use crate::simulation::caller;

pub type TestResult<T = ()> = Result<T, Box<dyn Error>>;

pub struct Arguments<'a>(pub ArgumentConsumer<'a>);

impl<'a> Arguments<'a> {
    pub fn next(&mut self) -> TestResult<&'a str> {
        Ok(self.0.next_pos().ok_or("an argument is missing")?)
    }

    pub fn optional<T: FromStr<Err: Error + 'static>>(
        &mut self,
        key: &str,
    ) -> TestResult<Option<T>> {
        Ok(self.0.take_key(key).map(str::parse).transpose()?)
    }

    pub fn or<T: FromStr<Err: Error + 'static>>(&mut self, key: &str, default: T) -> TestResult<T> {
        Ok(self.optional(key)?.unwrap_or(default))
    }

    pub fn settings(&mut self) -> Settings {
        std::iter::from_fn(|| self.0.next_key())
            .map(|(key, value)| (key.into(), value.into()))
            .collect()
    }

    pub fn caller(&mut self) -> TestResult<Caller> {
        Ok(Caller {
            groups: self.list("groups")?,
            ..caller(self.0.take_key("user").unwrap_or("ana"))
        })
    }

    pub fn list<T: FromStr<Err: Error + 'static>, C: FromIterator<T>>(
        &mut self,
        key: &str,
    ) -> TestResult<C> {
        let items = self.0.take_key(key).into_iter().flat_map(|list| list.split(','));
        Ok(items.map(str::parse).collect::<Result<_, _>>()?)
    }

    pub fn milliseconds(&mut self, key: &str) -> TestResult<Option<u64>> {
        let duration = self.0.take_key(key).map(parse_duration).transpose()?;
        Ok(duration.map(|duration| duration.as_millis() as u64))
    }

    /// Reads the number of tasks, their size and their placement into `ask`.
    pub fn read_ask(&mut self, ask: &mut AskSpec) -> TestResult {
        ask.array = self.optional::<heddle_api::TaskIndexes>("array")?.map(Into::into);
        ask.tasks = self.or("tasks", ask.array.as_ref().map_or(1, |array| array.len() as u32))?;
        ask.no_requeue = self.or("no_requeue", false)?;
        ask.retries = self.or("retries", 0)?;
        ask.resources = self.resources(1024, 1)?;
        ask.selector.nodes = self.list("nodes")?;
        ask.selector.racks = self.list("racks")?;
        ask.selector.labels = self.list("labels")?;
        ask.selector.any_label = self.list("any_label")?;
        ask.selector.attributes.extend(
            self.optional("arch")?.map(|it: String| ("arch".parse().unwrap(), [it].into())),
        );
        if let Some(launch) = &mut ask.launch {
            std::sync::Arc::make_mut(launch).time_limit_seconds = self.optional("time_limit")?;
            ask.selector.abilities = launch.required_abilities();
        }
        ask.preference.nodes = self.list("prefer")?;
        ask.strategy = self.optional("strategy")?;
        ask.gang = self.or("gang", false)?;
        ask.max_parallel = self.optional("max_parallel")?;
        for (key, together) in [("with", true), ("apart", false)] {
            let Some(rule) = self.0.take_key(key) else { continue };
            let (scope, tag) =
                rule.split_once('.').map_or((rule, None), |(scope, tag)| (scope, Some(tag.into())));
            ask.affinities.push(Affinity {
                together,
                count: 1,
                company: tag.map_or(AffinityTarget::Own, AffinityTarget::Tagged),
                scope: scope.parse()?,
            });
        }
        Ok(())
    }

    pub fn resources(&mut self, memory_mb: u64, vcores: u64) -> TestResult<Resources> {
        Ok(Resources::new(self.or("memory", memory_mb)?, self.or("vcores", vcores)?).with_named([
            ("gpu".parse()?, self.or("gpu", 0)?),
            ("disk_mb".parse()?, self.or("disk_mb", 0)?),
        ]))
    }
}
